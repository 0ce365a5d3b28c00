"""The copy of the scan in a result directory.

A 3D scan can include the face, so only the region around the labels is stored. A short-axis stack is stored whole.
"""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from heartfit.geometry.grid import crop_grid
from heartfit.image.scan import Scan
from heartfit.io.image_files.writer import write_scan
from heartfit.io.images import read_scan
from heartfit.result.result import Result

# Enough to review the boundaries, and to paint beyond them.
MARGIN_MM = 30.0


def write_stored_image(path: Path, scan: Scan, result: Result) -> dict[str, Any]:
    """Write the region of `scan` that `result` needs, and return its entry in the manifest."""
    box = _compute_stored_region(result)
    write_scan(path, replace(scan, voxels=scan.voxels[:, *box], grid=crop_grid(scan.grid, box)))
    return {
        "oriented": bool(scan.oriented),
        "missing_slices": [*map(int, scan.missing_slices)],
        "region": [[int(index_range.start), int(index_range.stop)] for index_range in box],
    }


def read_stored_image(path: Path, entry: Mapping[str, Any], result: Result) -> Scan:
    """Read the image onto the result's grid. Voxels outside the stored region take their frame's lowest value."""
    grid = result.grid
    # Format 1 stored the whole scan.
    region = entry.get("region") or [(0, size) for size in grid.shape]
    voxels = read_scan(path).voxels
    if len(voxels) <= result.frames[-1].index or voxels.shape[1:] != tuple(stop - start for start, stop in region):
        raise ValueError(f"{path.name} does not match the labels")
    if voxels.shape[1:] != grid.shape:
        padding = [(start, size - stop) for (start, stop), size in zip(region, grid.shape, strict=True)]
        voxels = np.array([np.pad(frame, padding, constant_values=frame.min()) for frame in voxels])
    return Scan(
        voxels,
        grid,
        oriented=entry["oriented"],
        missing_slices=tuple(entry["missing_slices"]),
        frame_times_ms=result.frame_times_ms,
        heart_rate_bpm=result.metadata.heart_rate_bpm,
        height_cm=result.metadata.height_cm,
        weight_kg=result.metadata.weight_kg,
        age_years=result.metadata.age_years,
        sex=result.metadata.sex,
        cycle_defect=result.cycle_defect,
    )


def _compute_stored_region(result: Result) -> tuple[slice, ...]:
    shape = result.grid.shape
    boxes = [frame.bounding_box for frame in result.frames if frame.voxel_counts.any()]
    if result.landmarks is not None or not boxes:
        return tuple(slice(0, size) for size in shape)
    margins = np.ceil(MARGIN_MM / result.grid.spacing).astype(int)
    starts = np.min([[index_range.start for index_range in box] for box in boxes], axis=0)
    stops = np.max([[index_range.stop for index_range in box] for box in boxes], axis=0)
    return tuple(map(slice, np.maximum(starts - margins, 0).tolist(), np.minimum(stops + margins, shape).tolist()))
