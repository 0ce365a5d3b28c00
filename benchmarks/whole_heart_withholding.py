"""The evidence for withholding whole-heart volumes: thick slices, and weak contrast.

python benchmarks/whole_heart_withholding.py DATA
"""

import sys
from pathlib import Path

import numpy as np
import SimpleITK as sitk
from scipy import ndimage

import heartfit
from heartfit.structures import LV, STRUCTURES
from heartfit.training.whole_heart.datasets import CT_SCORED_CASES

CT_NAMES = ("QIN-LUNG-01-0013", "QIN-LSC-0003")
SLICE_FACTORS = (2, 3, 4)
MAIN_STRUCTURES = STRUCTURES[:7]
ENHANCEMENT_FRACTIONS = (0.5, 0.3, 0.0)
UNENHANCED_HU = 40
NOISE_HU = 12


def compute_labeled_volumes_ml(image: sitk.Image) -> np.ndarray:
    """Return the volumes of `MAIN_STRUCTURES`, whether or not they are withheld."""
    result = heartfit.segment_whole_heart(image)
    labels = [structure.label for structure in MAIN_STRUCTURES]
    return result.frames[0].voxel_counts[labels] * result.grid.voxel_volume_ml


def print_thick_slice_ratios(data_directory: Path) -> None:
    """Print each volume in a CT whose slices are averaged, relative to that in the original."""
    print("scan, spacing_mm,", ", ".join(structure.key for structure in MAIN_STRUCTURES))
    for name in CT_NAMES:
        image = sitk.ReadImage(data_directory / "ct" / f"{name}.nii.gz", sitk.sitkFloat32)
        original_ml = compute_labeled_volumes_ml(image)
        for factor in SLICE_FACTORS:
            averaged = sitk.BinShrink(image, [1, 1, factor])
            print(name, round(averaged.GetSpacing()[2]), (compute_labeled_volumes_ml(averaged) / original_ml).round(2))


def reduce_enhancement(image: sitk.Image, labels: np.ndarray, fraction: float) -> sitk.Image:
    """Keep `fraction` of the heart's enhancement, and restore the noise that this removes."""
    voxels = sitk.GetArrayFromImage(image)
    is_enhanced = ndimage.binary_dilation(labels > 0, iterations=3) & (voxels > UNENHANCED_HU)
    noise = np.random.default_rng(0).normal(0, NOISE_HU * np.sqrt(1 - fraction**2), is_enhanced.sum())
    voxels[is_enhanced] = UNENHANCED_HU + fraction * (voxels[is_enhanced] - UNENHANCED_HU) + noise
    reduced = sitk.GetImageFromArray(voxels)
    reduced.CopyInformation(image)
    return reduced


def print_reduced_enhancement_ratios(data_directory: Path) -> None:
    """Print each volume with less enhancement, relative to the original. Withheld volumes are in parentheses."""
    print("scan, enhancement, lv_hu,", ", ".join(structure.key for structure in MAIN_STRUCTURES))
    for name in CT_SCORED_CASES:
        image = sitk.ReadImage(data_directory / "ct" / f"{name}.nii.gz", sitk.sitkFloat32)
        (original,) = heartfit.segment_whole_heart(image).frames
        for fraction in ENHANCEMENT_FRACTIONS:
            reduced = reduce_enhancement(image, original.labels, fraction)
            (frame,) = heartfit.segment_whole_heart(reduced).frames
            cells = []
            for structure in MAIN_STRUCTURES:
                ratio = frame.voxel_counts[structure.label] / original.voxel_counts[structure.label]
                cells.append(f"({ratio:.2f})" if structure.label in frame.unmeasured else f"{ratio:.2f}")
            lv_hu = np.median(sitk.GetArrayViewFromImage(reduced)[original.labels == LV.label])
            print(
                name, fraction, round(lv_hu), *cells, *sorted({warning.code for warning in frame.warnings}), flush=True
            )


if __name__ == "__main__":
    print_thick_slice_ratios(Path(sys.argv[1]))
    print_reduced_enhancement_ratios(Path(sys.argv[1]))
