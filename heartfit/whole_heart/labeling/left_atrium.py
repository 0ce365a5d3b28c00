"""Cuts the left atrium's appendage and each of its veins at their ostia, and follows them into an enhanced CT.

Their extent follows TotalSegmentator's convention (Wasserthal et al., Radiol Artif Intell 5:e230024, 2023): the whole
appendage, and each vein to about its first branches. Lengths are in voxels of `ostia.VOXEL_MM` in an adult.
"""

from collections.abc import Iterator, Sequence

import numpy as np
from scipy.spatial import KDTree

from heartfit.geometry.morphology import (
    close_gray_values,
    dilate_mask,
    erode_mask,
    filter_cube,
    open_mask,
    select_connected_voxels,
)
from heartfit.image.filters import apply_gaussian_filter
from heartfit.structures import APPENDAGE, LA, LV, RV, TRUNK, VEINS, Structure
from heartfit.whole_heart.labeling.ostia import Branch, BranchTree, Ostium, Protrusion
from heartfit.whole_heart.labeling.patch import LabelPatch, select_labels
from heartfit.whole_heart.normalization import FAT_HU, TISSUE_HU
from heartfit.whole_heart.quality.contrast import MIN_ENHANCED_HU

ATRIAL_LABELS = (LA.label, VEINS.label, APPENDAGE.label)
CORE_DEPTH_VOXELS = 4

# The lumen's threshold lies this fraction of the enhancement, and at least `MIN_LUMEN_MARGIN_HU`, below the blood.
LUMEN_MARGIN_FRACTION = 0.55
MIN_LUMEN_MARGIN_HU = 40
IMAGE_SIGMA_VOXELS = 0.6
# Calcium and undiluted contrast agent exceed the blood's intensity by this factor and offset.
CALCIUM_FACTOR = 1.5
CALCIUM_OFFSET_HU = 100
# A ridge is a valley of the intensity that is deeper than this fraction of the blood's, and than the noise.
RIDGE_RADIUS_VOXELS = 2
MIN_RIDGE_FRACTION = 0.09
NOISE_PERCENTILE = 97
# The partial volume of a vein's wall and the lung.
MIN_WALL_HU = -200

# The growth of the diameter per length at the ostium.
FLARE_SLOPES = {VEINS: 0.9, APPENDAGE: 1.3}
MAX_LENGTH_VOXELS = {VEINS: 24, APPENDAGE: 40}
MIN_LENGTH_VOXELS = 7
MIN_VOXEL_COUNT = 150
# Distances of a protrusion's centroid. The appendage lies in the angle between the LV and the pulmonary trunk, so it
# has the smallest sum of the two distances, and its lobes are within `LOBE_TOLERANCE_VOXELS` of that sum.
MAX_APPENDAGE_LV_DISTANCE_VOXELS = 26
MAX_APPENDAGE_TRUNK_DISTANCE_VOXELS = 20
LOBE_TOLERANCE_VOXELS = 6
# The coronary sinus and the great cardiac vein run along the LV, the former below the atrium.
MIN_VEIN_LV_DISTANCE_VOXELS = 10
MIN_LOW_VEIN_LV_DISTANCE_VOXELS = 18
LOW_VEIN_OFFSET_VOXELS = 11
DISTANCE_STRIDE = 2
OSTIUM_TOLERANCE_VOXELS = 1.0


def split_left_atrium(patch: LabelPatch) -> None:
    """Relabel the scan's atrium, veins and appendage in place, unless their blood is unenhanced.

    Args:
        patch: A CT around the atrium, on voxels of `ostia.VOXEL_MM` in an adult, with the first axis superior.
    """
    atrial_mask = select_labels(patch.labels, ATRIAL_LABELS)
    core_mask = erode_mask(atrial_mask, CORE_DEPTH_VOXELS)
    if not core_mask.any():
        return
    blood_hu = float(np.median(patch.image[core_mask]))
    if blood_hu < MIN_ENHANCED_HU:
        return
    lumen_mask, ridge_strengths = _find_lumen(patch, atrial_mask, core_mask, blood_hu)
    tree = BranchTree.from_masks(lumen_mask, lumen_mask & atrial_mask, patch.labels == LV.label, ridge_strengths)

    is_near_atrium = dilate_mask(atrial_mask, 1.5)
    parts = (lumen_mask & is_near_atrium) * np.uint8(LA.label)
    branch_mask = np.zeros(atrial_mask.shape, bool)
    ostia = []
    for structure, branch in _cut_branches(tree, _name_protrusions(tree, patch.labels, core_mask), is_near_atrium):
        ostia.append(branch.ostium)
        indices = tree.paths.indices[branch.nodes]
        parts[tuple(indices.T)] = structure.label
        # The appendage widens beyond its neck, whereas a vein does so only where it touches an artery.
        is_leak = branch.is_beyond_neck & (structure is VEINS)
        branch_mask[tuple(indices[(branch.distances < MAX_LENGTH_VOXELS[structure]) & ~is_leak].T)] = True

    branch_mask = _add_branch_walls(patch, branch_mask, parts, atrial_mask, blood_hu)
    patch.relabel(branch_mask | atrial_mask & dilate_mask(branch_mask, 2), [0], LA.label)
    atrial_mask |= branch_mask
    is_detached = atrial_mask & ~select_connected_voxels(atrial_mask, core_mask)
    parts = _fill_parts(parts, atrial_mask & ~is_detached, core_mask)
    scan_labels = patch.crop_scan_labels(atrial_mask).values
    scan_labels[select_labels(scan_labels, ATRIAL_LABELS[1:])] = LA.label
    for structure in (VEINS, APPENDAGE):
        patch.relabel(parts == structure.label, [LA.label], structure.label)
    # A detached piece is a vein if it is thick enough for one.
    is_detached_vein = select_connected_voxels(is_detached, erode_mask(is_detached, 2))
    for mask, label in ((is_detached_vein, VEINS.label), (is_detached, 0)):
        patch.relabel(dilate_mask(mask, 1.8), [LA.label], label)
    _clear_contacts_outside_ostia(patch, parts, ostia)


def _find_lumen(
    patch: LabelPatch, atrial_mask: np.ndarray, core_mask: np.ndarray, blood_hu: float
) -> tuple[np.ndarray, np.ndarray]:
    """Return the mask of the enhanced blood outside other structures, and the strength of the ridges within it."""
    max_blood_hu = CALCIUM_FACTOR * blood_hu + CALCIUM_OFFSET_HU
    image = apply_gaussian_filter(np.clip(patch.image, FAT_HU, CALCIUM_FACTOR * blood_hu), IMAGE_SIGMA_VOXELS)
    valley_depths = close_gray_values(image, RIDGE_RADIUS_VOXELS) - image
    noise_hu = max(MIN_RIDGE_FRACTION * blood_hu, float(np.percentile(valley_depths[core_mask], NOISE_PERCENTILE)))
    is_excluded = dilate_mask((patch.labels > 0) & ~atrial_mask, 1) | dilate_mask(patch.image > max_blood_hu, 2)
    threshold_hu = blood_hu - max(LUMEN_MARGIN_FRACTION * (blood_hu - TISSUE_HU), MIN_LUMEN_MARGIN_HU)
    lumen_mask = open_mask((image > threshold_hu) & (atrial_mask | ~is_excluded), 1)
    return select_connected_voxels(lumen_mask | core_mask, core_mask), valley_depths / np.float32(noise_hu)


def _name_protrusions(tree: BranchTree, labels: np.ndarray, core_mask: np.ndarray) -> dict[Structure, list[Protrusion]]:
    """Return the protrusions of the appendage and of the veins, largest first. The others are part of the atrium."""
    protrusions = tree.find_protrusions()
    centroids = np.reshape([protrusion.centroid for protrusion in protrusions], (-1, 3))
    lv_distances = _measure_distances(centroids, labels, [LV.label])
    trunk_distances = _measure_distances(centroids, labels, [TRUNK.label])
    sums = lv_distances + trunk_distances
    is_appendage = (lv_distances < MAX_APPENDAGE_LV_DISTANCE_VOXELS) & (
        trunk_distances < MAX_APPENDAGE_TRUNK_DISTANCE_VOXELS
    )
    is_large = np.array([len(protrusion.nodes) >= MIN_VOXEL_COUNT for protrusion in protrusions], bool)
    if (is_appendage & is_large).any():
        is_appendage &= sums < sums[is_appendage & is_large].min() + LOBE_TOLERANCE_VOXELS
    is_low = centroids[:, 0] < np.nonzero(core_mask)[0].mean() - LOW_VEIN_OFFSET_VOXELS
    min_distances = np.where(is_low, MIN_LOW_VEIN_LV_DISTANCE_VOXELS, MIN_VEIN_LV_DISTANCE_VOXELS)
    is_vein = ~is_appendage & (_measure_distances(centroids, labels, [LV.label, RV.label]) > min_distances)
    return {
        APPENDAGE: [protrusions[index] for index in np.flatnonzero(is_appendage)],
        VEINS: [protrusions[index] for index in np.flatnonzero(is_vein)],
    }


def _measure_distances(points: np.ndarray, labels: np.ndarray, label_values: Sequence[int]) -> np.ndarray:
    """Return the distance (N,) of voxel indices (N, 3) from some labels; infinite if those are absent."""
    mask = select_labels(labels[::DISTANCE_STRIDE, ::DISTANCE_STRIDE, ::DISTANCE_STRIDE], label_values)
    return KDTree(DISTANCE_STRIDE * np.argwhere(mask), balanced_tree=False).query(points)[0]


def _cut_branches(
    tree: BranchTree, protrusions: dict[Structure, list[Protrusion]], is_near_atrium: np.ndarray
) -> Iterator[tuple[Structure, Branch]]:
    """Yield at most one branch for the appendage, and then one for each vein."""
    is_free = np.ones(len(tree.depths), bool)
    for structure, other in ((APPENDAGE, VEINS), (VEINS, APPENDAGE)):
        for protrusion in protrusions[structure]:
            if is_free[protrusion.nodes].mean() < 0.5:
                continue
            branch = tree.cut_branch(protrusion, protrusions[other], is_free, FLARE_SLOPES[structure])
            if not branch or len(branch.nodes) < MIN_VOXEL_COUNT or branch.distances.max() < MIN_LENGTH_VOXELS:
                continue
            if is_near_atrium[tuple(np.rint(branch.ostium.center).astype(int))]:
                is_free[branch.nodes] = False
                yield structure, branch
                if structure is APPENDAGE:
                    break


def _add_branch_walls(
    patch: LabelPatch, branch_mask: np.ndarray, parts: np.ndarray, atrial_mask: np.ndarray, blood_hu: float
) -> np.ndarray:
    """Return the branches without thin vessels, and with their walls and the appendage's trabeculae."""
    is_appendage = parts == APPENDAGE.label
    branch_mask = open_mask(branch_mask & is_appendage, 1.5) | open_mask(branch_mask & ~is_appendage, 1)
    branch_mask = select_connected_voxels(branch_mask, atrial_mask)
    is_free = (patch.labels == 0) & (patch.image < CALCIUM_FACTOR * blood_hu + CALCIUM_OFFSET_HU)
    wall_mask = dilate_mask(branch_mask, 1) & (patch.image > MIN_WALL_HU)
    wall_mask |= dilate_mask(branch_mask & is_appendage, 2.5) & (patch.image > (blood_hu + FAT_HU) / 2)
    return branch_mask | wall_mask & is_free


def _fill_parts(parts: np.ndarray, atrial_mask: np.ndarray, core_mask: np.ndarray) -> np.ndarray:
    """Give each voxel in or next to `atrial_mask` its nearest part. Slivers of the atrium's label do not count."""
    body_mask = select_connected_voxels(open_mask((parts == LA.label) & atrial_mask, 1.5), core_mask)
    parts = parts * (body_mask | atrial_mask & (parts != LA.label))
    is_assigned = parts > 0
    is_missing = dilate_mask(atrial_mask, 1.8) & ~is_assigned
    # The others are nearest to the body, which is the default.
    is_missing &= dilate_mask(atrial_mask & ~dilate_mask(body_mask, 1.5), 4)
    is_seed = is_assigned & ~erode_mask(is_assigned, 1)
    if is_seed.any():
        _, nearest = KDTree(np.argwhere(is_seed), balanced_tree=False).query(np.argwhere(is_missing))
        parts[is_missing] = parts[is_seed][nearest]
    return parts


def _clear_contacts_outside_ostia(patch: LabelPatch, parts: np.ndarray, ostia: Sequence[Ostium]) -> None:
    """Clear the voxels of a branch that share a face with the atrium away from every ostium, where a wall must be."""
    labels = patch.crop_scan_labels(filter_cube(parts == LA.label, 1) & filter_cube(parts > LA.label, 1))
    is_branch = select_labels(labels.values, ATRIAL_LABELS[1:])
    indices = np.argwhere(is_branch & dilate_mask(labels.values == LA.label, 1))
    points = patch.grid.to_index(labels.grid.to_world(indices))
    voxel_edges = labels.grid.spacing / patch.grid.spacing
    owners = np.full(len(points), -1)
    for index, ostium in enumerate(ostia):
        tolerance = OSTIUM_TOLERANCE_VOXELS + np.abs(ostium.normal * voxel_edges).max()
        is_in_plane = np.abs((points - ostium.center) @ ostium.normal) <= tolerance
        owners[is_in_plane & ostium.is_within_rim(points) & (owners < 0)] = index
    # A carina separates two adjacent ostia.
    first, second = KDTree(indices).query_pairs(1, p=np.inf, output_type="ndarray").T
    is_carina = (owners[first] != owners[second]) & (np.minimum(owners[first], owners[second]) >= 0)
    owners[np.where(owners[first] > owners[second], first, second)[is_carina]] = -1
    labels.values[tuple(indices[owners < 0].T)] = 0
