"""Lists the studies in Slicer's DICOM database, and remembers the DICOM files from which each volume was read."""

from dataclasses import dataclass
from pathlib import Path

import slicer
from slicer.i18n import tr as _
from vtkmodules.vtkCommonCore import vtkWeakReference

from heartfit.errors import InputError
from heartfit.slicer_ui.scene.nodes import Node
from heartfit.worker.dicom_files import DicomLocation


@dataclass(frozen=True, repr=False)
class DicomSource:
    """DICOM images, and the selector of the stack that was read from them."""

    location: DicomLocation
    series: str | None


class DicomSourceRegistry:
    """Holds each volume's source in memory only, since a path can name the patient."""

    def __init__(self) -> None:
        # Node IDs are reused after the scene is closed, so they could attach another patient's files.
        self._entries: list[tuple[vtkWeakReference, DicomSource]] = []

    def register(self, volume: Node, source: DicomSource) -> None:
        reference = vtkWeakReference()
        reference.Set(volume)
        self._entries = [*(entry for entry in self._entries if entry[0].Get() is not None), (reference, source)]

    def find(self, volume: Node) -> DicomSource | None:
        return next((source for reference, source in self._entries if reference.Get() is volume), None)


def list_database_studies() -> dict[str, str]:
    """Return each study's date, patient and description by its UID, the latest first. Raises `InputError` for none."""
    database = slicer.app.dicomDatabase()
    titles = {}
    for patient in database.patients() if database and database.isOpen else ():
        patient_fields = (database.nameForPatient(patient), database.fieldForPatient("PatientID", patient))
        for study_uid in database.studiesForPatient(patient):
            fields = (database.fieldForStudy("StudyDate", study_uid), *patient_fields)
            titles[study_uid] = ", ".join(filter(None, (*fields, database.descriptionForStudy(study_uid))))
    if not titles:
        raise InputError(_("Slicer's DICOM database has no study. Import one in the DICOM module, or use Load DICOM."))
    return dict(sorted(titles.items(), key=lambda item: item[1], reverse=True))


def list_study_files(study_uid: str) -> tuple[Path, ...]:
    """Return the files of all of a study's series in the database."""
    database = slicer.app.dicomDatabase()
    series_uids = database.seriesForStudy(study_uid)
    return tuple(Path(name) for series_uid in series_uids for name in database.filesForSeries(series_uid))
