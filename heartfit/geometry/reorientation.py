"""Changes an array's storage order by transposing and flipping, without moving any voxel in the patient."""

import numpy as np

from heartfit.geometry.grid import Grid


def reorient_array(array: np.ndarray, grid: Grid, directions: np.ndarray) -> tuple[np.ndarray, Grid] | None:
    """Transpose and flip a 3D array so that its axes run along the given directions.

    Args:
        array: Values of shape `grid.shape`.
        grid: The array's grid.
        directions: (3, 3) LPS vectors of any length, one row for each new axis, such as another grid's `steps`.

    Returns:
        A view of the array and its grid, or None if two directions are nearest to the same axis of `grid`.
    """
    projections = directions @ (grid.steps / grid.spacing[:, None]).T
    axes = tuple(np.abs(projections).argmax(axis=1).tolist())
    if sorted(axes) != [0, 1, 2]:
        return None
    is_flipped = projections[range(3), axes] < 0
    transposed = grid.transpose(axes)
    origin = transposed.to_world(np.where(is_flipped, np.array(transposed.shape) - 1, 0))
    steps = np.where(is_flipped[:, None], -transposed.steps, transposed.steps)
    view = np.flip(array.transpose(axes), tuple(np.flatnonzero(is_flipped)))
    return view, Grid(transposed.shape, origin, steps)


def reorient_to_grid(array: np.ndarray, grid: Grid, target: Grid) -> np.ndarray | None:
    """Return a view of a 3D array in the storage order of `target`, or None if the grids have different voxels."""
    reoriented = reorient_array(array, grid, target.steps)
    if reoriented is None:
        return None
    view, view_grid = reoriented
    return view if view_grid.matches(target) else None
