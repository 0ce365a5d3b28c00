"""Smooth, closed surfaces of labeled voxels."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
from scipy import ndimage

from heartfit.geometry.grid import Grid, compute_bounding_box, crop_grid
from heartfit.geometry.label_runs import find_label_boxes
from heartfit.geometry.mesh import Mesh
from heartfit.geometry.morphology import filter_cube
from heartfit.geometry.polydata import extract_isosurface
from heartfit.geometry.slice_interpolation import interpolate_occupancy
from heartfit.parallel import map_in_threads
from heartfit.structures import Structure

CELL_MM = 1.5
SMOOTHING_SIGMA_CELLS = 0.8
MARGIN_CELLS = 3
MAX_TERRACE_CELLS = 7
MIN_ISOLEVEL_FRACTION = 0.2
# A probability has its full weight where its smoothed difference from the labels is below the first value, and none
# above the second.
DISAGREEMENT_RANGE = (0.12, 0.25)
# An isolevel that equals a value of the field would give degenerate triangles.
_ISOLEVEL_PERTURBATION = 0.9999


def extract_label_surfaces(
    labels: np.ndarray,
    grid: Grid,
    structures: Sequence[Structure],
    *,
    interpolate_slices: bool = False,
    sample_probability: Callable[[int, Grid], np.ndarray] | None = None,
) -> dict[str, Mesh]:
    """Return a surface in LPS mm, by structure key, for each of `structures` that occurs in a label map.

    The keywords are those of `extract_mask_surface`, except that `sample_probability` first takes a label value.
    """
    box = compute_bounding_box(labels) if labels.size else None
    if box is None:
        return {}
    cropped_labels = labels[box]
    cropped_grid = crop_grid(grid, box)
    boxes = find_label_boxes(cropped_labels)

    def extract_structure_surface(structure: Structure) -> Mesh | None:
        structure_box = boxes.get(structure.label)
        if structure_box is None:
            return None
        return extract_mask_surface(
            cropped_labels[structure_box] == structure.label,
            crop_grid(cropped_grid, structure_box),
            interpolate_slices=interpolate_slices,
            sample_probability=partial(sample_probability, structure.label) if sample_probability else None,
        )

    meshes = map_in_threads(extract_structure_surface, structures)
    return {structure.key: mesh for structure, mesh in zip(structures, meshes, strict=True) if mesh}


def extract_mask_surface(
    mask: np.ndarray,
    grid: Grid,
    *,
    interpolate_slices: bool = False,
    sample_probability: Callable[[Grid], np.ndarray] | None = None,
) -> Mesh:
    """Return the outward-facing surface, in LPS mm, of a nonempty mask of shape `grid.shape`.

    The surface encloses the voxels' volume, so on a stack it extends half a slice spacing past the end slices.

    Args:
        interpolate_slices: Join the outlines of thick slices obliquely. Otherwise each slice is a slab.
        sample_probability: Returns the structure's smoothed probability on a parallel grid. It places the surface
            within the voxels, wherever it agrees with the mask.
    """
    box = compute_bounding_box(mask)
    assert box
    repeats = np.maximum(np.rint(grid.spacing / CELL_MM), 1).astype(int)
    strides = np.maximum(np.rint(CELL_MM / grid.spacing), 1).astype(int)
    cell_steps = strides / repeats
    first_index = np.array([extent.start for extent in box]) + (0.5 - MARGIN_CELLS) * cell_steps - 0.5
    occupancy = _downsample_mask(mask[box], strides)
    cell_count = float(occupancy.sum(dtype=float) * repeats.prod())
    occupancy = _upsample_occupancy(occupancy, repeats, interpolate_slices)
    cell_grid = Grid(occupancy.shape, grid.to_world(first_index), grid.steps * cell_steps[:, None])

    field = ndimage.gaussian_filter(occupancy, SMOOTHING_SIGMA_CELLS, mode="constant")
    if sample_probability:
        differences = sample_probability(cell_grid) - field
        min_difference, max_difference = DISAGREEMENT_RANGE
        disagreement = filter_cube(np.abs(differences), 1)
        field += differences * np.clip((max_difference - disagreement) / (max_difference - min_difference), 0, 1)
        # A probability continues beyond the labels at the scan's border, where the surface must close.
        field = np.pad(field[1:-1, 1:-1, 1:-1], 1)
    # Smoothing thins a narrow wall, so the isolevel is chosen to restore the volume.
    min_level, max_level = field.max() * np.array([MIN_ISOLEVEL_FRACTION, 1 - MIN_ISOLEVEL_FRACTION])
    values = field[field > min_level]
    level = min(np.quantile(values, max(1 - cell_count / values.size, 0)), max_level)
    mesh = extract_isosurface(field, float(level) * _ISOLEVEL_PERTURBATION)
    mesh = Mesh(cell_grid.to_world(mesh.points[:, ::-1]), mesh.triangles)
    return mesh if mesh.compute_volume() > 0 else Mesh(mesh.points, mesh.triangles[:, ::-1])


def _downsample_mask(mask: np.ndarray, strides: np.ndarray) -> np.ndarray:
    """Return the float32 fraction of each block of `strides` voxels that is inside the mask."""
    counts = mask.view(np.uint8)
    for axis, stride in enumerate(strides):
        layers = counts.swapaxes(0, axis)
        sums = layers[::stride].astype(np.min_scalar_type(strides[: axis + 1].prod()), order="K")
        for offset in range(1, stride):
            sums[: len(layers[offset::stride])] += layers[offset::stride]
        counts = sums.swapaxes(0, axis)
    return counts.astype(np.float32) / np.float32(strides.prod())


def _upsample_occupancy(occupancy: np.ndarray, repeats: np.ndarray, interpolate_slices: bool) -> np.ndarray:
    """Divide each voxel into `repeats` cells, and add `MARGIN_CELLS` on each side."""
    slice_axis = int(repeats.argmax()) if interpolate_slices and np.count_nonzero(repeats > 1) == 1 else None
    margins = [(0, 0) if axis == slice_axis else (MARGIN_CELLS, MARGIN_CELLS) for axis in range(occupancy.ndim)]
    if slice_axis is not None:
        repeat = repeats[slice_axis]
        cell_indices = np.arange(-MARGIN_CELLS, repeat * occupancy.shape[slice_axis] + MARGIN_CELLS)
        positions = (cell_indices + 0.5) / repeat - 0.5
        return np.pad(interpolate_occupancy(occupancy, slice_axis, positions, 1, MAX_TERRACE_CELLS), margins)
    for axis in np.flatnonzero(repeats > 1):
        occupancy = occupancy.repeat(repeats[axis], axis)
    return np.pad(occupancy, margins)
