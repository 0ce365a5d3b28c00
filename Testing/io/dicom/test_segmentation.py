import numpy as np
import pydicom
import pytest

from heartfit.errors import InputError
from heartfit.io.dicom import segmentation
from heartfit.io.images import read_scan
from heartfit.options import Pipeline
from heartfit.result.frame import Frame
from heartfit.result.result import Result
from heartfit.structures import LV
from Testing.io.dicom_files import create_cine, create_dataset, create_enhanced_image, save_datasets

pytest.importorskip("highdicom")

FRAME_INDEX = 2


def export_segmentation(directory, datasets):
    for dataset in datasets:
        dataset.FrameOfReferenceUID = "1.2.3.4"
    save_datasets(directory / "study", datasets)
    grid = read_scan(directory / "study").grid
    frame = Frame(FRAME_INDEX, np.full(grid.shape, LV.label, np.uint8))
    result = Result(grid=grid, frames=(frame,), structures=(LV,), pipeline=Pipeline.LABELS)
    segmentation.write_dicom_seg([directory / "seg.dcm"], result, directory / "study", None)
    return pydicom.dcmread(directory / "seg.dcm")


@pytest.mark.parametrize(
    ("character_set", "name"),
    [
        ("ISO_IR 100", "Müller^Jürgen"),
        ("ISO_IR 144", "Иванов^Иван"),
        ("GB18030", "Wang^XiaoDong=王^小东"),
        (["", "ISO 2022 IR 87"], "Yamada^Tarou=山田^太郎=やまだ^たろう"),
        (["", "ISO 2022 IR 149"], "Hong^Gildong=洪^吉洞=홍^길동"),
    ],
)
def test_write_dicom_seg_keeps_non_latin_text(tmp_path, character_set, name):
    text = name.split("^")[-1]
    datasets = create_cine(
        SpecificCharacterSet=character_set,
        PatientName=name,
        StudyDescription=text,
        ProcedureCodeSequence=[create_dataset(CodeMeaning=text)],
    )
    actual = export_segmentation(tmp_path, datasets)
    assert (actual.SpecificCharacterSet, str(actual.PatientName)) == ("ISO_IR 192", name)
    assert actual.StudyDescription == actual.ProcedureCodeSequence[0].CodeMeaning == text


@pytest.mark.parametrize("layout", ["one series", "series per slice", "enhanced", "enhanced per slice"])
def test_write_dicom_seg_refers_to_source_frame_and_phase(tmp_path, layout):
    images = create_cine([0, 10, 30, 40, 50], series_per_slice=layout.endswith("per slice"))
    datasets, frames_per_file = images, 1
    if layout.startswith("enhanced"):
        frames_per_file = 4 if layout.endswith("per slice") else len(images)
        starts = range(0, len(images), frames_per_file)
        datasets = [create_enhanced_image(images[start : start + frames_per_file]) for start in starts]
    frame_groups = export_segmentation(tmp_path, datasets).PerFrameFunctionalGroupsSequence
    assert sorted(len(groups.DerivationImageSequence) for groups in frame_groups) == [0, 1, 1, 1, 1, 1]
    for groups in filter(lambda groups: groups.DerivationImageSequence, frame_groups):
        reference = groups.DerivationImageSequence[0].SourceImageSequence[0]
        file_index = [dataset.SOPInstanceUID for dataset in datasets].index(reference.ReferencedSOPInstanceUID)
        image_index = file_index * frames_per_file + reference.get("ReferencedFrameNumber", 1) - 1
        assert image_index % 4 == groups.FrameContentSequence[0].TemporalPositionIndex - 1 == FRAME_INDEX
        source = images[image_index]
        np.testing.assert_allclose(
            groups.PlanePositionSequence[0].ImagePositionPatient, source.ImagePositionPatient, atol=1e-3
        )
        assert groups.CardiacSynchronizationSequence[0].NominalCardiacTriggerDelayTime == source.TriggerTime


def test_check_highdicom_rejects_old_version(monkeypatch):
    monkeypatch.setattr(segmentation.metadata, "version", lambda name: "0.27.0")
    with pytest.raises(InputError, match=r"highdicom 0\.28 or later"):
        segmentation.check_highdicom()
