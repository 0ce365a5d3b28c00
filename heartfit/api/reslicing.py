"""A whole heart's scan and labels in the short-axis, two-, three- and four-chamber planes."""

from pathlib import Path

from heartfit.errors import InvalidOptionError
from heartfit.image.scan import Scan
from heartfit.io.atomic import create_directory_atomically
from heartfit.io.image_files.writer import write_scan
from heartfit.io.results.writer import format_frame_suffix
from heartfit.io.seg_nrrd import write_segmentation
from heartfit.measurement.planes import PLANE_NAMES, SHORT_AXIS, CardiacPlane, compute_cardiac_planes
from heartfit.options import PathName
from heartfit.result.resampling import Resliced, resample_result
from heartfit.result.result import Result

__all__ = ["Resliced", "planes", "reslice", "save_planes"]

DEFAULT_STEP_MM = 5.0
MIN_STEP_MM = 0.5
MAX_STEP_MM = 20.0


def planes(result: Result, frame: int | None = None) -> dict[str, CardiacPlane]:
    """Return the planes "short-axis", "two-chamber", "three-chamber" and "four-chamber" of a frame, by default ED."""
    return compute_cardiac_planes(result.get_frame_or_ed(frame))


def reslice(result: Result, plane: str, *, frame: int | None = None, step_mm: float = DEFAULT_STEP_MM) -> Resliced:
    """Resample the scan and its labels in one plane, which is fixed throughout a cine, as a scanner's is.

    Args:
        plane: "short-axis" gives a stack from the apex to the atria; the other names in `planes` give one slice.
        frame: The index of the frame that defines the planes. If None, end diastole.
        step_mm: The slice spacing of the stack. The pixel size is the scan's finest spacing.
    """
    if plane not in PLANE_NAMES:
        raise InvalidOptionError(f"There is no plane '{plane}'. Choose from {', '.join(PLANE_NAMES)}.", "plane")
    if not MIN_STEP_MM <= step_mm <= MAX_STEP_MM:
        message = f"`step_mm={step_mm:g}` is out of range. Give {MIN_STEP_MM:g} to {MAX_STEP_MM:g} mm."
        raise InvalidOptionError(message, "step_mm")
    grid = planes(result, frame)[plane].build_grid(result.grid.spacing.min(), step_mm if plane == SHORT_AXIS else None)
    return resample_result(result, grid)


def save_planes(result: Result, out: PathName, *, frame: int | None = None, step_mm: float = DEFAULT_STEP_MM) -> None:
    """Write `NAME.nrrd` and `NAME.seg.nrrd` for each plane into the new or empty directory `out`. See `reslice`."""
    with create_directory_atomically(Path(out)) as directory:
        for name in PLANE_NAMES:
            resliced = reslice(result, name, frame=frame, step_mm=step_mm)
            write_scan(directory / f"{name}.nrrd", Scan(resliced.voxels, resliced.grid, oriented=True))
            for result_frame, labels in zip(result.frames, resliced.labels, strict=True):
                path = directory / f"{name}{format_frame_suffix(result_frame, result)}.seg.nrrd"
                write_segmentation(path, labels, resliced.grid, result.structures)
