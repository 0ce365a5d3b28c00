"""Reads a scan from DICOM: lists the frames, selects a stack, computes its layout, and then decodes the pixels."""

import re
from dataclasses import replace
from pathlib import Path

from heartfit.diagnostics import QualityWarning, WarningCode
from heartfit.errors import InvalidOptionError
from heartfit.image.scan import Scan
from heartfit.io.demographics import sanitize_header_body_size
from heartfit.io.dicom.accounting import account_for_skipped_files
from heartfit.io.dicom.cycle import assess_cycle
from heartfit.io.dicom.gain import equalize_series_gains
from heartfit.io.dicom.headers import DicomFrame, read_frame_headers
from heartfit.io.dicom.layout import StackLayout, compute_layout
from heartfit.io.dicom.long_axis import read_long_axis_cines
from heartfit.io.dicom.phase_matching import check_slice_synchrony
from heartfit.io.dicom.pixels import read_voxels
from heartfit.io.dicom.selection import select_stack
from heartfit.io.dicom.stacks import DicomStack
from heartfit.io.image_files.reader import describe_source
from heartfit.io.image_files.voxels import check_voxel_count
from heartfit.options import ScanType

_SIZE_REMEDY = "Export fewer slices, or read a single frame: `series='7:3'` is frame 3 of series 7."


def read_dicom(path: Path, series: str | None, scan_type: ScanType | None) -> Scan:
    """Read one stack of a DICOM directory or multi-frame file. `heartfit.io.images.read_scan` is the entry point."""
    frames, skipped_files = read_frame_headers(path)
    layout = select_layout(frames, series, scan_type)
    check_voxel_count((*layout.grid.shape[::-1], layout.frame_count), describe_source(path), _SIZE_REMEDY)
    file_warnings = account_for_skipped_files(skipped_files, frames, layout, series)
    cycle_defect, cycle_warnings = assess_cycle(layout.acquisitions)
    voxels = read_voxels(layout)
    equalize_series_gains(voxels, layout)
    is_timed = all(DicomStack([acquisition]).is_timed for acquisition in layout.acquisitions)
    if layout.frame_count > 1 and cycle_defect is None and not is_timed:
        check_slice_synchrony(voxels)
    long_axis_cines, long_axis_warnings = read_long_axis_cines(frames, layout)
    first_frame = layout.acquisitions[0][0]
    height_cm, weight_kg = sanitize_header_body_size(*first_frame.body_size)
    return Scan(
        voxels,
        layout.grid,
        oriented=True,
        missing_slices=layout.missing_slices,
        frame_times_ms=layout.frame_times_ms,
        warnings=(*layout.warnings, *cycle_warnings, *file_warnings, *long_axis_warnings),
        heart_rate_bpm=layout.heart_rate_bpm,
        height_cm=height_cm,
        weight_kg=weight_kg,
        age_years=first_frame.age_years,
        sex=first_frame.sex,
        long_axis_cines=long_axis_cines,
        cycle_defect=cycle_defect,
    )


def select_layout(frames: list[DicomFrame], series: str | None, scan_type: ScanType | None) -> StackLayout:
    """Select a stack as `select_stack` does, and return its layout.

    `series` may end in a colon and a frame index, as in "7:3", to keep only that frame.
    """
    match = re.fullmatch(r"(.*):\s*(\d+)\s*", str(series))
    if not match:
        return compute_layout(select_stack(frames, series, scan_type))
    layout = compute_layout(select_stack(frames, match[1] or None, scan_type))
    frame_index = int(match[2])
    if frame_index >= layout.frame_count:
        message = f"`series='{series}'` has no frame {frame_index}. Choose one from 0 to {layout.frame_count - 1}."
        raise InvalidOptionError(message, "series")
    warning = QualityWarning(
        WarningCode.SINGLE_PHASE_READ,
        f"Only frame {frame_index} of the DICOM stack's {layout.frame_count} was read. It is frame 0 here.",
    )
    acquisitions = [[acquisition[frame_index]] for acquisition in layout.acquisitions]
    return replace(layout, acquisitions=acquisitions, warnings=(*layout.warnings, warning))
