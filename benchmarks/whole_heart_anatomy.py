"""The appendage, the veins and the aorta in CT: `python benchmarks/whole_heart_anatomy.py PART...`.

`atrium` prints volumes, and draws each appendage into --cache for inspection. `aorta` simulates disease in real scans.
"""

import numpy as np
from PIL import Image
from scipy import ndimage
from scipy.spatial import KDTree
from whole_heart_common import DATA_DIRECTORY, run_parts

import heartfit
from heartfit.cli.console import print_table
from heartfit.geometry.grid import compute_bounding_box
from heartfit.image.volume import Volume, standardize_orientation
from heartfit.io.images import to_sitk
from heartfit.report.slice_images import find_contour_pixels
from heartfit.structures import AORTA, APPENDAGE, LA, VEINS
from heartfit.training.whole_heart.datasets import get_ct_path, read_volume
from heartfit.whole_heart.labeling.ascending_aorta import AORTIC_LABELS, trace_aorta

UNENHANCED_CASE = "QIN-LSC-0055"
SIMULATED_CASES = ("QIN-LUNG-01-0007", "QIN-LSC-0003")
CONTOUR_COLORS = {LA: (255, 160, 60), VEINS: (255, 0, 255), APPENDAGE: (0, 255, 0)}
TILE_PIXELS = 170
TILE_MM = 80.0
TILE_COUNT = 6
NORMAL_RADIUS_MM = 15.0
WARP_RADIUS_MM = 60.0
# Each aneurysm's added radius, its distance from the valve, and its half length, in mm.
ANEURYSMS = ((12, 50, 25), (10, 220, 25))
THROMBUS_HU = 50
# Whether the vessel is dilated, and the false lumen's fraction of the enhancement, if it is dissected.
DISEASES = {
    "aneurysms": (True, None),
    "dissection": (False, 0.45),
    "both": (True, 0.45),
    "thrombosed dissection": (False, 0.0),
}


def segment_case(name):
    """Return a CT and its labels, in the standard orientation."""
    image, _ = standardize_orientation(read_volume(get_ct_path(DATA_DIRECTORY, name)))
    return image, segment_volume(image)


def segment_volume(image):
    """Return the default method's labels of a CT."""
    return heartfit.segment_whole_heart(to_sitk(image.values, image.grid)).frames[0].labels


def draw_appendage(image, labels):
    """Return axial and then sagittal sections through the appendage, or the atrium if there is none, side by side."""
    points = image.grid.to_world(np.argwhere(labels == (APPENDAGE.label if APPENDAGE.label in labels else LA.label)))
    center = points.mean(axis=0)
    offsets = np.linspace(-TILE_MM / 2, TILE_MM / 2, TILE_PIXELS)
    max_hu = 1.2 * np.median(image.values[labels == LA.label]) + 40
    tiles = []
    for right, down, normal, count in ((0, (0, 1, 0), 2, TILE_COUNT), (1, (0, 0, -1), 0, TILE_COUNT // 2)):
        margin_mm = 2 if count == TILE_COUNT else -7
        for position in np.linspace(points[:, normal].max() + margin_mm, points[:, normal].min() - margin_mm, count):
            plane = center + offsets[:, None, None] * down + offsets[:, None] * np.eye(3)[right]
            plane[..., normal] = position
            plane = np.moveaxis(plane, -1, 0)
            tile = np.interp(image.interpolate_3xn(plane), (-150, max_hu), (0, 255))[..., None].repeat(3, axis=-1)
            for structure, color in CONTOUR_COLORS.items():
                tile[find_contour_pixels(Volume(labels, image.grid).sample_nearest_3xn(plane) == structure.label)] = (
                    color
                )
            tiles.append(tile)
    return np.hstack(tiles).astype(np.uint8)


def inspect_atria(arguments):
    """Print the volumes of each enhanced CT, and draw one row of sections per scan."""
    names = sorted(path.name.removesuffix(".nii.gz") for path in (DATA_DIRECTORY / "ct").glob("*.nii.gz"))
    rows, images = [], []
    for name in (name for name in names if name != UNENHANCED_CASE):
        image, labels = segment_case(name)
        volumes_ml = np.bincount(labels.ravel(), minlength=APPENDAGE.label + 1) * image.grid.voxel_volume_ml
        rows.append({"scan": name, **{item.key: volumes_ml[item.label] for item in (LA, APPENDAGE, VEINS, AORTA)}})
        images.append(draw_appendage(image, labels))
    arguments.cache.mkdir(parents=True, exist_ok=True)
    Image.fromarray(np.vstack(images)).save(arguments.cache / "appendages.png")
    print_table(rows)


def simulate_disease(image, labels, is_dilated, false_lumen_fraction):
    """Return the CT with aneurysms or a dissection, and its aorta's mask: the labels of the original, warped."""
    expected = np.isin(labels, AORTIC_LABELS)
    centerline = trace_aorta(Volume(labels, image.grid))
    assert centerline is not None
    arc_lengths = np.append(0, np.linalg.norm(np.diff(centerline, axis=0), axis=1).cumsum())
    positions = np.arange(0, arc_lengths[-1], 0.5)
    centerline = np.column_stack([np.interp(positions, arc_lengths, values) for values in centerline.T])
    box = compute_bounding_box(expected, 25)
    points = image.grid.to_world(np.moveaxis(np.mgrid[box], 0, -1))
    distances, nearest = KDTree(centerline).query(points, distance_upper_bound=WARP_RADIUS_MM)
    distances, nearest = np.clip(distances, 1e-3, WARP_RADIUS_MM), np.minimum(nearest, len(centerline) - 1)
    offsets = points - centerline[nearest]
    voxels = image.values.astype(np.float32)
    blood_hu = np.median(voxels[expected])
    if is_dilated:
        added = sum(mm * np.exp(-(((positions[nearest] - center) / width) ** 2)) for mm, center, width in ANEURYSMS)
        radii = NORMAL_RADIUS_MM + added
        shifts = added * np.minimum(distances / radii, (WARP_RADIUS_MM - distances) / (WARP_RADIUS_MM - radii))
        indices = np.moveaxis(image.grid.to_index(points - offsets * (shifts / distances)[..., None]), -1, 0)
        voxels[box] = ndimage.map_coordinates(voxels, indices, order=1)
        expected[box] = ndimage.map_coordinates(expected.astype(np.float32), indices, order=1) > 0.5
    if false_lumen_fraction is not None:
        # A curved flap, 2 mm thick, runs from above the sinuses to the label's end. The false lumen lies to its left.
        heights = offsets @ (0.92, -0.37, 0) + 0.02 * distances**2 - 2
        fractions = np.interp(heights, (-1.5, -0.5, 0.5, 1.5), (1, 0, 0, false_lumen_fraction))
        weights = ndimage.gaussian_filter((expected[box] & (positions[nearest] > 22)).astype(np.float32), 0.4)
        voxels[box] -= weights * (1 - fractions) * (blood_hu - THROMBUS_HU)
    return Volume(voxels, image.grid), expected


def score_diseased_aortas(_arguments):
    """Print the fraction of each diseased aorta that is labeled, and the Dice coefficient."""
    rows = []
    for name in SIMULATED_CASES:
        image, labels = segment_case(name)
        for disease, parameters in DISEASES.items():
            diseased, expected = simulate_disease(image, labels, *parameters)
            actual = np.isin(segment_volume(diseased), AORTIC_LABELS)
            dice = 2 * (actual & expected).sum() / (actual.sum() + expected.sum())
            rows.append({"scan": name, "disease": disease, "labeled": actual[expected].mean(), "dice": dice})
    print_table(rows)


if __name__ == "__main__":
    run_parts(__doc__, {"atrium": inspect_atria, "aorta": score_diseased_aortas})
