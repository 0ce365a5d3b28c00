"""Geometric rules that convert HVSMR's blood pools to HeartFit's structures.

Unless a function says otherwise, the array axes run along L, P and S. Each public function returns a new label map.
"""

import itertools

import numpy as np
from scipy import ndimage, sparse
from scipy.sparse import csgraph

from heartfit.image.volume import Volume
from heartfit.structures import AORTA, APPENDAGE, ARCH, BRANCHES, IVC, LA, LV, LV_WALL, RA, RV, TRUNK, VEINS
from heartfit.whole_heart.labeling.substructures import dilate_mask_mm, find_atrial_protrusions

CLOSING_RADIUS_MM = 5.0
CAVAL_OPENING_RADIUS_MM = 6.0
MIN_WALL_THICKNESS_MM = 3.0
# Fractions of the tissue's median intensity.
MIN_MUSCLE_INTENSITY_FRACTION = 0.75
MIN_BLOOD_INTENSITY_FRACTION = 0.82
# A vessel is divided into segments of this length, by geodesic distance from its valve.
SEGMENT_LENGTH_MM = 3.0
# Both great arteries are about 42 mm long in adults (Zhuang, 2013), and lengthen with age.
MAX_ARTERY_LENGTH_MM = 44.0
# The smaller pulmonary branch has at least this fraction of the larger one's volume.
MIN_BRANCH_FRACTION = 0.15


def close_ventricles(labels: Volume) -> Volume:
    """Add papillary muscles and trabeculae to each ventricle, by a morphological closing. Works on any grid."""
    values = labels.values.copy()
    spacing = labels.grid.spacing
    padding = np.ceil(CLOSING_RADIUS_MM / spacing).astype(int) + 1
    without_padding = tuple(slice(width, -width) for width in padding)
    for label in (LV.label, RV.label):
        for box in ndimage.find_objects((values == label).view(np.uint8)):
            mask = np.pad(values[box] == label, np.column_stack([padding, padding]))
            dilated = dilate_mask_mm(mask, CLOSING_RADIUS_MM, spacing)
            closed = ~dilate_mask_mm(~dilated, CLOSING_RADIUS_MM, spacing)
            values[box][closed[without_padding] & (values[box] == 0)] = label
    return Volume(values, labels.grid)


def split_substructures(labels: Volume) -> Volume:
    """Split the left atrium, the aorta and the pulmonary artery of an adult heart, and remove the hepatic veins."""
    values = labels.values.copy()
    spacing = labels.grid.spacing
    _split_left_atrium(values, spacing)
    _split_aorta(values, spacing)
    _remove_hepatic_veins(values, spacing)
    _split_pulmonary_artery(values, spacing)
    return Volume(values, labels.grid)


def resplit_arteries(labels: Volume) -> Volume:
    """Split the great arteries again, after a deformation has bent and moved the cutting planes."""
    values = labels.values.copy()
    values[values == ARCH.label] = AORTA.label
    values[values == BRANCHES.label] = TRUNK.label
    _split_aorta(values, labels.grid.spacing)
    _split_pulmonary_artery(values, labels.grid.spacing)
    return Volume(values, labels.grid)


def replace_left_atrium(labels: Volume, atrium_mask: np.ndarray) -> Volume:
    """Replace the left atrium and its veins by `atrium_mask`. The appendage stays, since outlines often omit it."""
    values = labels.values.copy()
    old_mask = np.isin(values, (LA.label, VEINS.label))
    nearest_outside = ndimage.distance_transform_edt(old_mask, return_distances=False, return_indices=True)
    nearest_labels = values[tuple(nearest_outside)]
    values[old_mask] = np.where(np.isin(nearest_labels, (LV.label, APPENDAGE.label)), nearest_labels, 0)[old_mask]
    values[atrium_mask & (labels.values != APPENDAGE.label)] = LA.label
    for protrusion in _find_protrusions(values, labels.grid.spacing):
        touches_appendage = (ndimage.binary_dilation(protrusion) & (values == APPENDAGE.label)).any()
        is_anterior = np.nonzero(protrusion)[1].mean() < np.nonzero(values == LA.label)[1].mean()
        values[protrusion] = APPENDAGE.label if touches_appendage and is_anterior else VEINS.label
    return Volume(values, labels.grid)


def enclose_lv_cavity(labels: Volume) -> Volume:
    """Relabel as wall all voxels within `MIN_WALL_THICKNESS_MM` of the LV cavity, except the atrium and the aorta."""
    values = labels.values.copy()
    is_near_cavity = dilate_mask_mm(values == LV.label, MIN_WALL_THICKNESS_MM, labels.grid.spacing)
    values[is_near_cavity & ~np.isin(values, (LV.label, LA.label, AORTA.label))] = LV_WALL.label
    return Volume(values, labels.grid)


def trim_wall(labels: Volume, mean_image: np.ndarray) -> Volume:
    """Remove the outer LV wall where `mean_image` shows fat or lung, which are darker than the mid-wall."""
    depth_mm = ndimage.distance_transform_edt(labels.values != LV.label, labels.grid.spacing)
    wall = labels.values == LV_WALL.label
    mid_wall = wall & (depth_mm > MIN_WALL_THICKNESS_MM) & (depth_mm < 2 * MIN_WALL_THICKNESS_MM)
    is_dark = mean_image < MIN_MUSCLE_INTENSITY_FRACTION * np.median(mean_image[mid_wall])
    # The septum may be dark too, but contains no fat.
    is_near_background = dilate_mask_mm(labels.values == 0, 2 * MIN_WALL_THICKNESS_MM, labels.grid.spacing)
    return Volume(np.where(wall & is_near_background & is_dark, np.uint8(0), labels.values), labels.grid)


def trim_appendage(labels: Volume, mean_image: np.ndarray) -> Volume:
    """Keep the appendage only where `mean_image` shows blood. Its lobes vary, and only this part is common."""
    is_dark = mean_image < MIN_BLOOD_INTENSITY_FRACTION * np.median(mean_image[labels.values == LA.label])
    return Volume(np.where(is_dark & (labels.values == APPENDAGE.label), np.uint8(0), labels.values), labels.grid)


def compute_valve_distances(
    values: np.ndarray, vessel_label: int, ventricle_label: int, spacing: np.ndarray
) -> np.ndarray:
    """Return the geodesic distance in mm from the ventricle, within a vessel. It is infinite elsewhere."""
    mask = values == vessel_label
    voxels = np.argwhere(mask)
    node_indices = np.full(np.array(mask.shape) + 2, -1)
    node_indices[tuple(voxels.T + 1)] = np.arange(len(voxels))
    edges = []
    # The graph is undirected, so it needs half of the 26 neighbors.
    for offset in list(itertools.product((-1, 0, 1), repeat=3))[:13]:
        neighbors = node_indices[tuple((voxels + 1 + offset).T)]
        connected = np.flatnonzero(neighbors >= 0)
        edges.append((np.full(len(connected), np.linalg.norm(offset * spacing)), connected, neighbors[connected]))
    lengths_mm, starts, ends = map(np.concatenate, zip(*edges, strict=True))
    graph = sparse.csr_matrix((lengths_mm, (starts, ends)), (len(voxels), len(voxels)))
    valve_nodes = np.flatnonzero(ndimage.binary_dilation(values == ventricle_label)[mask])
    distances_mm = np.full(mask.shape, np.inf)
    distances_mm[mask] = csgraph.dijkstra(graph, directed=False, indices=valve_nodes, min_only=True)
    return distances_mm


def compute_centerline(valve_distances_mm: np.ndarray, spacing: np.ndarray) -> np.ndarray:
    """Return the (segments, 3) centroids of a vessel's segments, in mm from the first voxel."""
    in_vessel = np.isfinite(valve_distances_mm)
    segments = (valve_distances_mm[in_vessel] / SEGMENT_LENGTH_MM).astype(int)
    centroids = [np.bincount(segments, indices) / np.bincount(segments) for indices in np.nonzero(in_vessel)]
    return np.array(centroids).T * spacing


def _split_left_atrium(values: np.ndarray, spacing: np.ndarray) -> None:
    """The body is a morphological opening. The most anterior protrusion is the appendage; the others are veins."""
    protrusions = _find_protrusions(values, spacing)
    appendage = min(protrusions, key=lambda protrusion: np.nonzero(protrusion)[1].mean())
    for protrusion in protrusions:
        values[protrusion] = APPENDAGE.label if protrusion is appendage else VEINS.label


def _find_protrusions(values: np.ndarray, spacing: np.ndarray) -> list[np.ndarray]:
    return find_atrial_protrusions(values == LA.label, values == LV.label, spacing)


def _remove_hepatic_veins(values: np.ndarray, spacing: np.ndarray) -> None:
    """Keep the part of the inferior vena cava that survives a morphological opening."""
    eroded = ~dilate_mask_mm(~np.isin(values, (IVC.label, RA.label)), CAVAL_OPENING_RADIUS_MM, spacing)
    opened = dilate_mask_mm(eroded, CAVAL_OPENING_RADIUS_MM + spacing[0], spacing)
    values[(values == IVC.label) & ~opened] = 0


def _split_aorta(values: np.ndarray, spacing: np.ndarray) -> None:
    """Cut perpendicular to the centerline, where it passes the top of the atria."""
    distances_mm = compute_valve_distances(values, AORTA.label, LV.label, spacing)
    centerline = compute_centerline(distances_mm, spacing)
    atria_top_mm = np.nonzero(np.isin(values, (LA.label, APPENDAGE.label, RA.label)))[2].max() * spacing[2]
    segment_index = int(np.argmax(centerline[:, 2] >= atria_top_mm))
    values[(values == AORTA.label) & _mask_distal_side(centerline, segment_index, distances_mm, spacing)] = ARCH.label


def _split_pulmonary_artery(values: np.ndarray, spacing: np.ndarray) -> None:
    """Cut perpendicular to the centerline, half a radius before the distal part separates into two branches."""
    mask = values == TRUNK.label
    distances_mm = compute_valve_distances(values, TRUNK.label, RV.label, spacing)
    for bifurcation_index in range(1, round(2 * MAX_ARTERY_LENGTH_MM / SEGMENT_LENGTH_MM)):
        components, _ = ndimage.label(mask & (distances_mm > bifurcation_index * SEGMENT_LENGTH_MM))
        sizes = np.sort(np.bincount(components.ravel())[1:])
        if len(sizes) > 1 and sizes[-2] > MIN_BRANCH_FRACTION * sizes[-1]:
            break
    radius_mm = ndimage.distance_transform_edt(mask, spacing).max()
    segment_index = bifurcation_index - round(radius_mm / 2 / SEGMENT_LENGTH_MM)
    centerline = compute_centerline(distances_mm, spacing)
    values[mask & _mask_distal_side(centerline, segment_index, distances_mm, spacing)] = BRANCHES.label


def _mask_distal_side(
    centerline: np.ndarray, segment_index: int, distances_mm: np.ndarray, spacing: np.ndarray
) -> np.ndarray:
    """Mask the voxels beyond a cut at `segment_index`, or at `MAX_ARTERY_LENGTH_MM` if that comes first.

    Near the cut, a plane decides. Far from it the vessel may curve back, so the geodesic distance decides.
    """
    arc_lengths_mm = np.linalg.norm(np.diff(centerline, axis=0), axis=1).cumsum()
    max_index = int(np.searchsorted(arc_lengths_mm, MAX_ARTERY_LENGTH_MM - SEGMENT_LENGTH_MM))
    cut_index = min(segment_index, max_index)
    cut_distance_mm = cut_index * SEGMENT_LENGTH_MM
    normal = centerline[cut_index] - centerline[cut_index - 3]
    positions_mm = np.moveaxis(np.indices(distances_mm.shape), 0, -1) * spacing
    is_beyond_plane = (positions_mm - centerline[cut_index]) @ normal > 0
    is_near_cut = np.abs(distances_mm - cut_distance_mm) < 4 * SEGMENT_LENGTH_MM
    return np.where(is_near_cut, is_beyond_plane, distances_mm > cut_distance_mm)
