"""A synthetic 3D scan: a shipped mean atlas with a random deformation and noise. It shows no real person."""

from dataclasses import dataclass, replace

import numpy as np

from heartfit.geometry.grid import Grid, build_box_grid
from heartfit.options import Modality
from heartfit.registration.warp import Warp
from heartfit.whole_heart.atlas.model import load_shipped_atlas_model
from heartfit.whole_heart.labeling.ascending_aorta import extend_ascending_aorta
from heartfit.whole_heart.normalization import CT_KNOT_INTENSITIES, CT_KNOTS_HU

BLENDED_FIELD_COUNT = 3
# In normalized intensities.
NOISE_SIGMA = {Modality.MRI: 0.03, Modality.CT: 0.015}
MRI_BLOOD_INTENSITY = 400
# Away from the origin, where a header would appear to have no orientation.
CENTER_MM = np.array([20.0, -150.0, 300.0])


@dataclass(frozen=True, eq=False)
class HeartPhantom:
    """float32 `voxels` and their uint8 reference `labels`, both on `grid`."""

    voxels: np.ndarray
    labels: np.ndarray
    grid: Grid


def generate_heart_phantom(
    modality: Modality | str = Modality.CT, seed: int = 0, step_mm: float = 1.5, scale: float = 1.0
) -> HeartPhantom:
    """Generate an axial CT in Hounsfield units, or a bright-blood MRI.

    Args:
        modality: "ct" or "mri".
        seed: Selects the deformation and the noise.
        step_mm: The edge length of a voxel.
        scale: The heart's size relative to the atlas.
    """
    modality = Modality(modality)
    rng = np.random.default_rng(seed)
    atlas = load_shipped_atlas_model(modality).atlases[0]
    fields = atlas.displacement_fields
    field_indices = rng.choice(len(fields), BLENDED_FIELD_COUNT, replace=False)
    field = replace(fields[0], values=np.mean([fields[index].values for index in field_indices], axis=0))
    warp = Warp(scale * np.eye(3), CENTER_MM - scale * atlas.center, field).remove_folding()

    lower_mm, upper_mm = scale * atlas.bounds_mm + warp.translation
    grid = build_box_grid(lower_mm, upper_mm, step_mm).transpose((2, 1, 0))
    atlas_points = warp.invert_on_grid_3xn(grid)
    intensities = np.abs(atlas.image.interpolate_3xn(atlas_points) + rng.normal(0, NOISE_SIGMA[modality], grid.shape))
    if modality is Modality.CT:
        voxels = np.interp(intensities, CT_KNOT_INTENSITIES, CT_KNOTS_HU)
    else:
        voxels = MRI_BLOOD_INTENSITY * intensities
    labels = atlas.labels.sample_nearest_3xn(atlas_points)
    extend_ascending_aorta(labels, grid)
    return HeartPhantom(np.rint(voxels).astype(np.float32), labels, grid)
