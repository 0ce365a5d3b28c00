"""Solids for 3D printing: the blood pool of labeled voxels, or a shell of constant thickness around it.

Both are isosurfaces of a field on cubic cells, so they are closed and manifold for any voxel size.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import ndimage, sparse, special
from scipy.sparse.csgraph import connected_components
from scipy.spatial import KDTree

from heartfit.geometry.arrays import dot, normalize_vectors
from heartfit.geometry.grid import Grid, crop_grid
from heartfit.geometry.mesh import Mesh, remove_unused_points
from heartfit.geometry.morphology import compute_distances, filter_cube
from heartfit.geometry.polydata import extract_isosurface
from heartfit.geometry.slice_interpolation import interpolate_occupancy
from heartfit.geometry.vessel_ends import VesselEnd, find_vessel_ends

MIN_CELL_MM = 0.4
MAX_CELL_MM = 1.0
MAX_CELL_COUNT = 3e6  # Applies only to cells smaller than MAX_CELL_MM.
BLUR_SIGMA_VOXELS = 0.6
ISOLEVEL_RANGE = (0.35, 0.6)
MARGIN_CELLS = 3
BAND_CELLS = 2.0  # Half the width of the band in which distances are measured to the mesh.
FACET_CELLS = 0.7  # The radius of the disk that approximates the surface around a vertex.
# Field values closer to the isolevel would give vertices that coincide in a float32 file.
MIN_ISOLEVEL_OFFSET = 0.01
MIN_COMPONENT_VOLUME_MM3 = 20.0
MAX_TERRACE_MM = 10.0
PASSAGE_RADIUS_MM = 8.0
PASSAGE_SIGMA_VOXELS = 0.4
END_SEARCH_STEP_MM = 1.8
# An open shell is one isosurface, so its wall must be thicker than a cell.
MIN_OPEN_WALL_MM = 1.5
# The inverse of the blurred occupancy's slope at the boundary.
CELLS_PER_OCCUPANCY = 4.0


@dataclass(frozen=True, eq=False)
class PrintableSolid:
    """A closed, manifold, outward-facing mesh.

    Attributes:
        mesh: The surface, in LPS mm.
        component_labels: For each labeled voxel, the number of the connected component that contains it, or 0
            if none does.
        is_partitioned: Whether a shell has internal walls.
    """

    mesh: Mesh
    component_labels: np.ndarray
    is_partitioned: bool = False


@dataclass(frozen=True, eq=False, kw_only=True)
class PoolSettings:
    """How labels become a blood pool.

    Attributes:
        smoothing_mm: The sigma of a smoothing that does not shrink the vessels.
        interpolate_slices: Whether the outlines of thick slices are joined obliquely.
        is_passage: Square boolean matrix, indexed by two labels: whether smoothing must not narrow their contact.
    """

    smoothing_mm: float
    interpolate_slices: bool
    is_passage: np.ndarray


@dataclass(frozen=True)
class VesselLabels:
    """The label values of a vessel whose ends are opened, and of the chambers that it may join."""

    vessel: tuple[int, ...]
    chambers: tuple[int, ...]


def build_blood_pool(labels: np.ndarray, grid: Grid, settings: PoolSettings) -> PrintableSolid:
    """Build the smoothed union of all nonzero voxels of a label map, with the same volume."""
    field, cell_grid = _build_smooth_field(labels, grid, settings, margin_mm=0)
    return PrintableSolid(_extract_surface(field, cell_grid), _label_components(field > 0, cell_grid, labels, grid))


def build_shell(
    labels: np.ndarray,
    grid: Grid,
    settings: PoolSettings,
    wall_mm: float,
    needs_partition: np.ndarray,
    open_vessels: Sequence[VesselLabels] = (),
) -> PrintableSolid:
    """Build a wall outside the blood pool.

    Args:
        labels: Label map of shape `grid.shape`. The blood pool is the union of its nonzero voxels.
        grid: The label map's grid.
        settings: The smoothing of the pool.
        wall_mm: Thickness of the wall. With `open_vessels`, it must be at least `MIN_OPEN_WALL_MM`.
        needs_partition: Square boolean matrix, indexed by two labels: whether they get a wall where they touch.
        open_vessels: The vessels whose free ends are cut off.
    """
    field, cell_grid = _build_smooth_field(labels, grid, settings, margin_mm=wall_mm)
    inner = _extract_surface(field, cell_grid)
    if not len(inner.triangles):
        return PrintableSolid(inner, np.zeros_like(labels))
    pool_mask = field > 0
    wall_cells = wall_mm / cell_grid.spacing[0]
    outer_field = wall_cells - _compute_distance_cells(pool_mask, inner, cell_grid, wall_cells)
    component_labels = _label_components(outer_field > 0, cell_grid, labels, grid)
    cell_labels = _resample_labels(labels, grid, cell_grid)
    partitions = _find_partition_cells(cell_labels, pool_mask, needs_partition)
    is_partitioned = bool(partitions.any())
    if is_partitioned:
        # The partition mask is already two cells thick.
        distances = compute_distances(partitions, int(wall_cells) + MARGIN_CELLS + 1) - max(wall_cells - 1, 1) / 2
        field = np.minimum(field, ndimage.gaussian_filter(distances, BLUR_SIGMA_VOXELS, output=np.float32))
    ends = [end for vessel in open_vessels for end in _find_ends(cell_labels * pool_mask, cell_grid, vessel)]
    if ends:
        wall_field = np.minimum(outer_field, -CELLS_PER_OCCUPANCY * field)
        for end in ends:
            _cut_end(wall_field, pool_mask, cell_grid, end, wall_cells)
        return PrintableSolid(_extract_surface(wall_field, cell_grid), component_labels, is_partitioned)

    # Two separate surfaces allow a wall that is thinner than a cell.
    if is_partitioned:
        inner = _extract_surface(field, cell_grid)
    outer = _extract_surface(outer_field, cell_grid)
    triangles = np.vstack([outer.triangles, inner.triangles[:, ::-1] + len(outer.points)])
    return PrintableSolid(Mesh(np.vstack([outer.points, inner.points]), triangles), component_labels, is_partitioned)


def find_contacts(labels: np.ndarray, is_pair: np.ndarray) -> np.ndarray:
    """Mark the voxels on both sides of each face between two labels for which the square matrix `is_pair` is true."""
    contact_mask = np.zeros(labels.shape, bool)
    for axis in range(labels.ndim):
        label_layers = np.moveaxis(labels, axis, 0)
        contact_layers = np.moveaxis(contact_mask, axis, 0)
        faces = label_layers[1:] != label_layers[:-1]
        faces[faces] = is_pair[label_layers[1:][faces], label_layers[:-1][faces]]
        contact_layers[1:] |= faces
        contact_layers[:-1] |= faces
    return contact_mask


def _find_ends(cell_labels: np.ndarray, cell_grid: Grid, labels: VesselLabels) -> list[VesselEnd]:
    stride = max(round(END_SEARCH_STEP_MM / cell_grid.spacing[0]), 1)
    values = cell_labels[::stride, ::stride, ::stride]
    inlet_mask = filter_cube(np.isin(values, labels.chambers), 1)
    grid = Grid(values.shape, cell_grid.origin, stride * cell_grid.steps)
    return find_vessel_ends(np.isin(values, labels.vessel), inlet_mask, grid)


def _cut_end(wall_field: np.ndarray, pool_mask: np.ndarray, cell_grid: Grid, end: VesselEnd, wall_cells: float) -> None:
    """Remove, in place, the wall beyond the plane of a vessel's end, except where it encloses other blood."""
    search_cells = END_SEARCH_STEP_MM / cell_grid.spacing[0]
    limit_cells = int(wall_cells + 2 * search_cells) + MARGIN_CELLS
    indices = np.rint(cell_grid.to_index(end.points)).astype(int)
    starts = np.maximum(indices.min(axis=0) - 2 * limit_cells, 0)
    stops = np.minimum(indices.max(axis=0) + 2 * limit_cells + 1, cell_grid.shape)
    box = tuple(map(slice, starts, stops))
    end_mask = np.zeros(stops - starts, bool)
    end_mask[tuple((indices - starts).T)] = True
    end_distances = compute_distances(end_mask, limit_cells)
    positions = crop_grid(cell_grid, box).to_world(np.moveaxis(np.indices(end_mask.shape), 0, -1))
    heights = (positions - end.center) @ end.normal / cell_grid.spacing[0]
    other_distances = compute_distances(pool_mask[box] & (end_distances > 1.5 * search_cells), limit_cells)
    kept = np.maximum(-heights, np.maximum(end_distances - limit_cells + 1, wall_cells + 1 - other_distances))
    np.minimum(wall_field[box], kept, out=wall_field[box], casting="same_kind")


def _resample_labels(labels: np.ndarray, grid: Grid, cell_grid: Grid) -> np.ndarray:
    """Resample by nearest neighbor, with background outside the label map."""
    padded_grid = crop_grid(grid, [slice(-1, size + 1) for size in labels.shape])
    return _resample_nearest(np.pad(labels, 1), padded_grid, cell_grid)


def _label_components(inside: np.ndarray, cell_grid: Grid, labels: np.ndarray, grid: Grid) -> np.ndarray:
    """Return, on `grid`, the connected component of `inside` at each labeled voxel; 0 for small components."""
    components, _ = ndimage.label(inside)
    is_kept = np.bincount(components.ravel()) * cell_grid.spacing.prod() >= MIN_COMPONENT_VOLUME_MM3
    components = _resample_nearest(components, cell_grid, grid)
    return np.where((labels > 0) & is_kept[components], components, 0)


def _resample_nearest(values: np.ndarray, grid: Grid, target: Grid) -> np.ndarray:
    """Resample by nearest neighbor onto a grid with the same axis directions."""
    starts = grid.to_index(target.origin)
    ratios = target.spacing / grid.spacing
    for axis, size in enumerate(target.shape):
        values = values.take(np.rint(starts[axis] + ratios[axis] * np.arange(size)).astype(int), axis, mode="clip")
    return values


def _find_partition_cells(labels: np.ndarray, inside: np.ndarray, needs_partition: np.ndarray) -> np.ndarray:
    """Mark the cells on both sides of each face between labels that need a partition. Modifies `labels`."""
    # Blurring closes narrow gaps, so the labels are extended into them.
    gaps = inside & (labels == 0)
    if gaps.any():
        is_border = (labels > 0) & filter_cube(labels == 0, 1)
        _, nearest = KDTree(np.argwhere(is_border), balanced_tree=False).query(np.argwhere(gaps))
        labels[gaps] = labels[is_border][nearest]
    return find_contacts(labels * inside, needs_partition)


def _build_smooth_field(
    labels: np.ndarray, grid: Grid, settings: PoolSettings, margin_mm: float
) -> tuple[np.ndarray, Grid]:
    """Return a field whose positive region has the labels' volume, and its cubic cells along the grid's axes."""
    spacing = grid.spacing
    extents_mm = (np.array(labels.shape) + 1) * spacing + 2 * margin_mm
    finest_cell_mm = max(spacing.min(), np.cbrt(extents_mm.prod() / MAX_CELL_COUNT))
    cell_mm = float(np.clip(finest_cell_mm, MIN_CELL_MM, MAX_CELL_MM))
    half_counts = np.ceil((extents_mm / 2 + settings.smoothing_mm) / cell_mm).astype(int) + MARGIN_CELLS
    origin = grid.to_world((np.array(labels.shape) - 1) / 2 - half_counts * cell_mm / spacing)
    cell_grid = Grid(tuple((2 * half_counts + 1).tolist()), origin, cell_mm * normalize_vectors(grid.steps))

    mask = labels > 0
    occupancy, occupancy_grid = _interpolate_thick_slices(mask, grid) if settings.interpolate_slices else (mask, grid)
    field = _blur_onto_cells(occupancy, occupancy_grid, cell_grid, settings.smoothing_mm)
    # Blurring shrinks convex regions, so the isolevel is chosen to restore the volume.
    min_level, max_level = ISOLEVEL_RANGE
    values = field[field > min_level]
    cell_count = np.count_nonzero(mask) * spacing.prod() / cell_mm**3
    level = np.quantile(values, max(1 - cell_count / values.size, 0)) if values.size else min_level
    field -= np.float32(min(level, max_level))

    contact_mask = find_contacts(labels, settings.is_passage)
    if contact_mask.any():
        # Around a passage, the pool is at least as wide as its labels.
        radius_cells = PASSAGE_RADIUS_MM / cell_mm
        distances = compute_distances(_resample_labels(contact_mask, grid, cell_grid), int(radius_cells) + 1)
        unsmoothed = _blur_onto_cells(mask, grid, cell_grid, 0, PASSAGE_SIGMA_VOXELS) - 0.5
        field += np.maximum(unsmoothed - field, 0) * np.clip(2 - 2 * distances / np.float32(radius_cells), 0, 1)
    return field, cell_grid


def _interpolate_thick_slices(mask: np.ndarray, grid: Grid) -> tuple[np.ndarray, Grid]:
    """Return the occupancy on slices that are about as thin as a pixel, with one old slice added on each side."""
    axis = int(grid.spacing.argmax())
    pixel_mm = float(np.median(grid.spacing))
    repeat = round(grid.spacing[axis] / max(pixel_mm, MAX_CELL_MM))
    if repeat < 2:
        return mask, grid
    positions = (np.arange(-repeat, repeat * (mask.shape[axis] + 1)) + 0.5) / repeat - 0.5
    limit_pixels = round(MAX_TERRACE_MM / pixel_mm)
    occupancy = interpolate_occupancy(mask, axis, positions, grid.spacing[axis] / repeat / pixel_mm, limit_pixels)
    steps = grid.steps / np.where(np.arange(3) == axis, repeat, 1)[:, None]
    return occupancy, Grid(occupancy.shape, grid.origin + positions[0] * grid.steps[axis], steps)


def _blur_onto_cells(
    occupancy: np.ndarray, grid: Grid, cell_grid: Grid, smoothing_mm: float, sigma_voxels: float = BLUR_SIGMA_VOXELS
) -> np.ndarray:
    """Return the float32 convolution of voxels with a Gaussian and with the smoothing filter, at the cells."""
    cell_mm = cell_grid.spacing[0]
    field = occupancy.astype(np.float32)
    starts = grid.to_index(cell_grid.origin)
    for size, voxel_mm, start, cell_count in zip(grid.shape, grid.spacing, starts, cell_grid.shape, strict=True):
        centers = start + np.arange(cell_count) * cell_mm / voxel_mm
        offsets = np.arange(size + 1)[:, None] - 0.5 - centers
        weights = np.diff(special.ndtr(offsets / (sigma_voxels * max(1, cell_mm / voxel_mm))), axis=0)
        if smoothing_mm:
            # Twice a Gaussian minus its square has no second moment, so it moves no smooth surface (Tukey's twicing).
            smoothed = ndimage.gaussian_filter1d(weights, smoothing_mm / cell_mm, mode="constant")
            weights = 2 * smoothed - ndimage.gaussian_filter1d(smoothed, smoothing_mm / cell_mm, mode="constant")
        # The weights are rounded because subnormal numbers make a matrix product slow.
        field = np.tensordot(field, weights.round(6).astype(np.float32), (0, 0))
    return field


def _compute_distance_cells(inside: np.ndarray, surface: Mesh, cell_grid: Grid, band_center: float) -> np.ndarray:
    """Return the outward distance from `surface` in cells, with subcell accuracy near the distance `band_center`."""
    points = cell_grid.to_index(surface.points)
    normals = surface.compute_vertex_normals() @ normalize_vectors(cell_grid.steps).T
    on_surface = np.zeros(inside.shape, bool)
    on_surface[tuple(np.rint(points).astype(int).T)] = True
    distance = compute_distances(on_surface | inside, int(band_center + BAND_CELLS) + 2)
    distance[inside & ~on_surface] = -1
    band = np.abs(distance - band_center) < BAND_CELLS
    band_indices = np.argwhere(band)
    _, nearest = KDTree(points, balanced_tree=False).query(band_indices, workers=-1)
    # The surface around each vertex is approximated by a flat disk.
    offsets = band_indices - points[nearest]
    normal_distance = dot(offsets, normals[nearest])
    tangential_distance = np.sqrt(np.maximum(dot(offsets, offsets) - normal_distance**2, 0))
    disk_distance = np.hypot(normal_distance, np.maximum(tangential_distance - FACET_CELLS, 0))
    distance[band] = np.where(inside[band], -disk_distance, disk_distance)
    return distance


def _extract_surface(field: np.ndarray, cell_grid: Grid) -> Mesh:
    """Contour the positive region in LPS, without components and cavities below `MIN_COMPONENT_VOLUME_MM3`."""
    if field.max() <= 0:
        return Mesh(np.zeros((0, 3)), np.zeros((0, 3), int))
    field = np.where(field > 0, np.maximum(field, MIN_ISOLEVEL_OFFSET), np.minimum(field, -MIN_ISOLEVEL_OFFSET))
    mesh = extract_isosurface(field, 0)
    mesh = Mesh(mesh.points[:, ::-1] @ cell_grid.steps, mesh.triangles)
    components = _label_triangle_components(mesh)
    volumes = np.bincount(components, dot(mesh.points[mesh.triangles[:, 0]], mesh.compute_area_vectors()) / 3)
    triangles = mesh.triangles[np.abs(volumes[components]) >= MIN_COMPONENT_VOLUME_MM3]
    if volumes.sum() <= 0:
        triangles = triangles[:, ::-1]
    return remove_unused_points(Mesh(mesh.points + cell_grid.origin, triangles))


def _label_triangle_components(mesh: Mesh) -> np.ndarray:
    """Return the (T,) connected component of each triangle."""
    corner_count = mesh.triangles.size
    incidence = sparse.csr_array(
        (np.ones(corner_count), mesh.triangles.ravel(), np.arange(0, corner_count + 1, 3)),
        (len(mesh.triangles), len(mesh.points)),
    )
    _, vertex_components = connected_components(incidence.T @ incidence, directed=False)
    return vertex_components[mesh.triangles[:, 0]]
