"""Surfaces of a frame's labels."""

from heartfit.geometry.grid import crop_grid
from heartfit.geometry.mesh import Mesh
from heartfit.result.frame import Frame
from heartfit.result.result import Result
from heartfit.structures import SHORT_AXIS_STRUCTURES


def has_interpolable_slices(result: Result) -> bool:
    """Return whether the result is a whole heart. A short-axis stack is too sparse to interpolate its thin walls."""
    return not set(result.structures) <= set(SHORT_AXIS_STRUCTURES)


def extract_frame_surfaces(frame: Frame, result: Result) -> dict[str, Mesh]:
    """Return one closed mesh per labeled structure, by structure key. For a frame without an up-to-date model."""
    from heartfit.geometry.label_surface import extract_label_surfaces  # Deferred: VTK is slow to import.

    box = frame.bounding_box
    grid = crop_grid(result.grid, box)
    return extract_label_surfaces(
        frame.labels[box], grid, result.structures, interpolate_slices=has_interpolable_slices(result)
    )
