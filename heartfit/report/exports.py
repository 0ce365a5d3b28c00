"""Exports a result's labels, surfaces and measurements in the formats of other programs."""

import logging
from collections.abc import Collection
from pathlib import Path

from heartfit.io.filenames import DICOM_SR_FILENAME
from heartfit.io.image_files.writer import write_image
from heartfit.io.images import to_sitk
from heartfit.io.meshes import write_stl
from heartfit.io.results.exports import check_export_formats
from heartfit.io.results.writer import format_frame_suffix
from heartfit.measurement.summary import ResultSummary
from heartfit.options import ExportFormat
from heartfit.result.surfaces import extract_frame_surfaces

logger = logging.getLogger(__name__)


def write_exports(
    directory: Path,
    summary: ResultSummary,
    formats: Collection[ExportFormat],
    dicom_path: Path | None,
    series: str | None,
) -> None:
    """Write every frame of the summary's result in each of `formats` into an existing directory.

    `dicom_path` and `series` identify the segmented images, to which the DICOM formats refer.
    """
    result = summary.result
    check_export_formats(formats, dicom_path)
    logger.info("Exporting %d frames as %s", len(result.frames), ", ".join(formats))
    for frame in result.frames:
        suffix = format_frame_suffix(frame, result)
        if ExportFormat.NIFTI in formats:
            write_image(directory / f"labels{suffix}.nii.gz", to_sitk(frame.labels, result.grid))
        if ExportFormat.STL in formats:
            surfaces = extract_frame_surfaces(frame, result) if frame.outdated else frame.surfaces
            for key, surface in surfaces.items():
                write_stl(directory / f"{key}{suffix}.stl", surface)
    if dicom_path and ExportFormat.DICOM_SEG in formats:
        from heartfit.io.dicom.segmentation import write_dicom_seg

        paths = [directory / f"segmentation{format_frame_suffix(frame, result)}.dcm" for frame in result.frames]
        write_dicom_seg(paths, result, dicom_path, series)
    if dicom_path and ExportFormat.DICOM_SR in formats:
        from heartfit.report.dicom_sr import write_dicom_sr

        write_dicom_sr(directory / DICOM_SR_FILENAME, summary, dicom_path, series)
