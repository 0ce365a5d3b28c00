"""Refines boundaries with the detail that the scan has at its own resolution, and the network's voxels lack."""

import numpy as np

from heartfit.geometry.grid import Grid
from heartfit.image.volume import Volume
from heartfit.options import Modality
from heartfit.parallel import call_in_threads, map_in_threads
from heartfit.whole_heart.normalization import normalize_intensities

# Ratios of the scan's spacing to the coarse one. Detail below the minimum is mostly noise, and a scan that is not
# below the maximum along any axis adds none.
MIN_SPACING_RATIO = 0.5
MAX_SPACING_RATIO = 0.8
MAX_INTENSITY_DIFFERENCE = 0.15
# The odds replace the intensities in slabs that fit in the processor's cache.
SLICES_PER_SLAB = 8


def compute_tissue_odds(
    scan: Volume, coarse: Volume, heart_mask: np.ndarray, modality: Modality, strength: float
) -> Volume | None:
    """Compute the factor by which a voxel is more likely tissue than blood, because it is darker than in `coarse`.

    Args:
        scan: The stored intensities at full resolution.
        coarse: The same intensities on a coarser grid.
        heart_mask: The heart's voxels in `coarse`.
        modality: The scan's modality.
        strength: The log-odds per unit of normalized intensity.

    Returns:
        The odds on a refinement of the coarse grid. None if the scan is no finer than it, or `strength` is 0.
    """
    scan_axes = np.abs(coarse.grid.steps @ scan.grid.steps.T).argmax(axis=1)
    spacing_ratios = np.clip(scan.grid.spacing[scan_axes] / coarse.grid.spacing, MIN_SPACING_RATIO, 1)
    if not strength or not (spacing_ratios < MAX_SPACING_RATIO).any():
        return None
    fine_shape = tuple(((np.array(coarse.grid.shape) - 1) / spacing_ratios + 2).astype(int).tolist())
    fine_grid = Grid(fine_shape, coarse.grid.origin, coarse.grid.steps * spacing_ratios[:, None])
    heart_values = coarse.values[heart_mask]
    sharp, blurred = call_in_threads(
        lambda: normalize_intensities(scan.resample(fine_grid), modality, heart_values),
        lambda: normalize_intensities(coarse, modality, heart_values).resample(fine_grid),
    )

    def convert_slab(start: int) -> None:
        slab = slice(start, start + SLICES_PER_SLAB)
        differences = sharp.values[slab] - blurred.values[slab]
        np.clip(differences, -MAX_INTENSITY_DIFFERENCE, MAX_INTENSITY_DIFFERENCE, out=differences)
        np.exp(np.float32(-strength) * differences, out=sharp.values[slab])

    map_in_threads(convert_slab, range(0, fine_shape[0], SLICES_PER_SLAB))
    return sharp
