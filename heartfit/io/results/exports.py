"""Validates export formats and output files before a computation, and writes a single surface."""

from collections.abc import Collection
from pathlib import Path

from heartfit.errors import InputError, InvalidOptionError, OutputExistsError
from heartfit.geometry.mesh import Mesh
from heartfit.io.atomic import write_file_atomically
from heartfit.io.meshes import SURFACE_WRITERS
from heartfit.options import ExportFormat, parse_choice


def check_export_formats(formats: Collection[ExportFormat | str], dicom_path: Path | None) -> None:
    """Raise `InputError` unless all `formats` can be written. `dicom_path` is the input scan, if it is DICOM."""
    parsed_formats = [parse_choice("export", export_format, ExportFormat) for export_format in formats]
    for export_format in parsed_formats:
        if export_format.needs_dicom and dicom_path is None:
            message = (
                f"`export='{export_format}'` refers to the scan's DICOM images. Give those, or choose another format."
            )
            raise InvalidOptionError(message, "export")
    if ExportFormat.DICOM_SEG in parsed_formats:
        from heartfit.io.dicom.segmentation import check_highdicom  # Deferred: pydicom is slow to import.

        check_highdicom()


def check_identity_source(identity: bool, dicom_path: Path | None) -> None:
    """Raise `InputError` if the patient's identity is requested for a scan that is not DICOM."""
    if identity and dicom_path is None:
        message = "`identity` is read from the scan's DICOM images. Give those, or name the case with `label`."
        raise InvalidOptionError(message, "identity")


def check_surface_file(path: Path, replace: bool = False) -> None:
    """Apply `check_output_file` to the path of a surface."""
    check_output_file(path, SURFACE_WRITERS, replace)


def check_output_file(path: Path, suffixes: Collection[str], replace: bool = False) -> None:
    """Raise `InputError` if `path` has none of `suffixes`, or exists and `replace` is false.

    Call it before a long computation, to fail early.
    """
    if path.suffix.lower() not in suffixes:
        raise InputError(f"'{path}' has no known format. End its name with one of {', '.join(suffixes)}.")
    if path.exists() and not replace:
        raise OutputExistsError(f"'{path}' already exists. Choose another name, or remove it.")


def write_surface(path: Path, mesh: Mesh, replace: bool = False) -> None:
    """Write a mesh atomically, in the format of the suffix of `path`."""
    check_surface_file(path, replace)
    with write_file_atomically(path) as staged:
        SURFACE_WRITERS[path.suffix.lower()](staged, mesh)
