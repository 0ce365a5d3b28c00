"""The anatomical template of the shipped atlases, and a CT simulated from it."""

import json
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import numpy as np
from scipy import ndimage

from heartfit.image.filters import apply_gaussian_filter
from heartfit.image.interpolation import compute_voxel_positions_3xn
from heartfit.image.volume import Volume
from heartfit.io.images import read_labels
from heartfit.options import Modality, ProgressCallback
from heartfit.parallel import map_in_threads
from heartfit.structures import AORTA, APPENDAGE, ARCH, BRANCHES, IVC, LA, LV, LV_WALL, RA, RV, SVC, TRUNK, VEINS
from heartfit.training.whole_heart.atlas.anatomy import enclose_lv_cavity, split_substructures
from heartfit.training.whole_heart.atlas.matching import register_to_labels, remap_labels
from heartfit.training.whole_heart.atlas.mean_atlas import (
    compute_mean_shape,
    create_label_only_atlas,
    fuse_by_majority_vote,
    resample_to_storage_grid,
)
from heartfit.training.whole_heart.datasets import (
    HVSMR_LEFT_VEINS_NUMBER,
    HVSMR_TEMPLATE_NUMBERS,
    LABELS_MISSING_IN_RODERO,
    read_hvsmr_shape,
    read_rodero_shapes,
)
from heartfit.whole_heart.atlas.atlas import Atlas
from heartfit.whole_heart.normalization import normalize_intensities

BLOOD_HU = 200
MUSCLE_HU = 70
FAT_HU = -80
RV_WALL_THICKNESS_MM = 2.0
EPICARDIAL_FAT_THICKNESS_MM = 4.5
# By the first word of TotalSegmentator's class name.
ORGAN_HU = {"lung": -850, "liver": 90, "spleen": 90, "stomach": 30, "esophagus": 30, "trachea": -900}
BONE_HU = dict.fromkeys(("vertebrae", "rib", "sternum", "costal"), 250)
# The torsos have one class for the whole heart, which is matched as the LV.
THORAX_LABELS = {
    "heart": LV.label,
    "atrial_appendage_left": LV.label,
    "aorta": AORTA.label,
    "superior_vena_cava": SVC.label,
    "pulmonary_vein": VEINS.label,
}
TO_THORAX_LABELS = {
    **{structure.label: LV.label for structure in (RV, LA, RA, LV_WALL, APPENDAGE)},
    ARCH.label: AORTA.label,
}
LABELS_MISSING_IN_THORAX = (TRUNK.label, BRANCHES.label, IVC.label)


def build_anatomical_template(data_directory: Path, progress: ProgressCallback) -> Volume:
    """Return a label map of HVSMR's mean blood pools, split into substructures, with the Rodero hearts' LV wall."""
    label_maps = [read_hvsmr_shape(data_directory, case_number) for case_number in HVSMR_TEMPLATE_NUMBERS]
    blood_pools, _ = compute_mean_shape(label_maps, progress)
    progress("Adding the LV wall")
    labels = split_substructures(blood_pools.labels)
    labels = add_left_veins(labels, read_hvsmr_shape(data_directory, HVSMR_LEFT_VEINS_NUMBER))
    return add_lv_wall(create_label_only_atlas(labels), read_rodero_shapes(data_directory))


def add_left_veins(labels: Volume, source_labels: Volume) -> Volume:
    """Copy both left pulmonary veins from one heart. The left superior vein varies so much that the mean has none."""
    source_labels = split_substructures(resample_to_storage_grid(source_labels))
    without_veins = remap_labels(labels, {VEINS.label: 0})
    warp = register_to_labels(create_label_only_atlas(without_veins), remap_labels(source_labels, {VEINS.label: 0}))
    positions = compute_voxel_positions_3xn(labels.grid)
    atrium = labels.values == LA.label
    is_left = positions[0] > positions[0][atrium].mean()
    veins = (source_labels.sample_nearest_3xn(warp.transform_points_3xn(positions)) == VEINS.label) & is_left
    junctions = ndimage.binary_closing(veins | atrium, iterations=2) & ndimage.maximum_filter(veins, 5)
    values = np.where(is_left, without_veins.values, labels.values)
    values[(veins | junctions) & (values == 0)] = VEINS.label
    return Volume(values, labels.grid)


def add_lv_wall(blood_pools: Atlas, rodero_shapes: Sequence[Volume]) -> Volume:
    """Register the shapes by their blood pools, and add the LV wall where most of them have one."""
    without_walls = [remap_labels(shape, {LV_WALL.label: 0}) for shape in rodero_shapes]
    warps = map_in_threads(
        partial(register_to_labels, blood_pools, ignored_labels=LABELS_MISSING_IN_RODERO), without_walls
    )
    grid = blood_pools.labels.grid
    consensus = fuse_by_majority_vote(zip(rodero_shapes, warps, strict=True), grid)
    values = blood_pools.labels.values.copy()
    values[(values == 0) & np.isin(consensus.values, (LV_WALL.label, LV.label))] = LV_WALL.label
    return enclose_lv_cavity(Volume(values, grid))


def simulate_ct(template: Atlas, data_directory: Path) -> Volume:
    """Return a normalized CT of the template's blood and muscle, amid the mean organs and bones of labeled torsos."""
    thorax_directory = data_directory / "shapes" / "thorax"
    class_names = json.loads((thorax_directory / "labels.json").read_bytes())
    class_to_hu = np.full(256, FAT_HU, np.float32)
    for value, name in class_names.items():
        default_hu = MUSCLE_HU if "vena" in name else FAT_HU
        class_to_hu[int(value)] = (ORGAN_HU | BONE_HU).get(name.split("_")[0], default_hu)
    heart_mapping = {int(value): THORAX_LABELS[name] for value, name in class_names.items() if name in THORAX_LABELS}

    labels = template.labels.values
    grid = template.labels.grid
    ventricle_distances_mm = ndimage.distance_transform_edt(~np.isin(labels, (LV_WALL.label, RV.label)), grid.spacing)
    rv_wall = ndimage.distance_transform_edt(labels != RV.label, grid.spacing) < RV_WALL_THICKNESS_MM
    images = []
    for path in sorted(thorax_directory.glob("*.nii.gz")):
        organs = Volume(*read_labels(path))
        heart = Volume(*read_labels(path, heart_mapping))
        _clear_labels_below_heart(heart)
        warp = register_to_labels(template, heart, TO_THORAX_LABELS, LABELS_MISSING_IN_THORAX)
        image = class_to_hu[organs.sample_nearest_3xn(warp.resample(grid).transform_voxels_3xn())]
        image[ventricle_distances_mm < EPICARDIAL_FAT_THICKNESS_MM] = FAT_HU
        image[rv_wall] = MUSCLE_HU
        image[labels > 0] = BLOOD_HU
        image[labels == LV_WALL.label] = MUSCLE_HU
        images.append(normalize_intensities(Volume(image, grid), Modality.CT).values)
    return Volume(apply_gaussian_filter(np.mean(images, axis=0), 0.8), grid)


def _clear_labels_below_heart(labels: Volume) -> None:
    """Remove the abdominal aorta, which would inflate the estimate of the heart's size."""
    heart_bottom_mm = labels.grid.to_world(np.argwhere(labels.values == LV.label))[:, 2].min()
    voxels = np.argwhere(labels.values)
    is_below_heart = labels.grid.to_world(voxels)[:, 2] < heart_bottom_mm
    labels.values[tuple(voxels[is_below_heart].T)] = 0
