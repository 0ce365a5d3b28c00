"""An active appearance model of the four chambers (Cootes, Edwards and Taylor, IEEE TPAMI 23:681, 2001).

It checks a result and does not search for one: its modes are fitted to the shape of the labels and to the image around
them, and the texture that they cannot explain is the residual. Rays from each chamber's centroid give the
corresponding points, so the check is independent of the method that made the labels.
"""

from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np

from heartfit.diagnostics import QualityWarning, WarningCode
from heartfit.geometry.procrustes import estimate_similarity_transform
from heartfit.image.filters import apply_gaussian_filter
from heartfit.image.interpolation import compute_voxel_positions_3xn
from heartfit.image.volume import Volume
from heartfit.options import AppearanceCheck, Modality
from heartfit.structures import CHAMBERS
from heartfit.whole_heart.modality_models import read_modality_model

APPEARANCE_MODEL_KIND = "appearance"
RAY_COUNT = 128
# Lengths are fractions of the edge of a cube with the chambers' volume.
RAY_SAMPLE_DISTANCES = np.arange(0, 1.1, 0.0125, dtype=np.float32)
PROFILE_OFFSETS = np.array([-0.1, -0.06, -0.03, 0, 0.03, 0.06, 0.1], np.float32)
# The values of a ray: the three coordinates of its end, and then its intensity profile.
SHAPE_SLICE = slice(0, 3)
TEXTURE_SLICE = slice(3, None)
# The errors of the values are strongly correlated: this many count as one independent sample.
VALUES_PER_INDEPENDENT_SAMPLE = 20
MAX_RESIDUAL = 1.5


@dataclass(frozen=True, eq=False)
class AppearanceModel:
    """A linear model of shape and texture together.

    Attributes:
        centroids: (4, 3) the chambers' centroids in the reference orientation.
        mean: (4, RAY_COUNT, values) the mean appearance vector.
        scales: The scale by which a deviation from `mean` is divided.
        modes: (modes, mean.size) each one standard deviation long, in units of `scales`.
        typical_residuals: (4,) each chamber's mean leave-one-out residual over the training scans.
    """

    centroids: np.ndarray
    mean: np.ndarray
    scales: np.ndarray
    modes: np.ndarray
    typical_residuals: np.ndarray

    @classmethod
    def load(cls, modality: Modality, directory: Path | None = None) -> Self:
        """Load a directory made by `heartfit train appearance`, or the shipped model if it is None."""
        arrays = read_modality_model(modality, APPEARANCE_MODEL_KIND, directory)
        return cls(
            centroids=arrays["middles"],
            mean=arrays["mean"],
            scales=arrays["units"],
            modes=arrays["modes"],
            typical_residuals=arrays["usual"],
        )

    def to_arrays(self) -> dict[str, np.ndarray]:
        """Return the stored arrays, except the modality."""
        return {
            "middles": self.centroids,
            "mean": self.mean,
            "units": self.scales,
            "modes": self.modes,
            "usual": self.typical_residuals,
        }

    def compute_residuals(self, appearance: np.ndarray) -> np.ndarray:
        """Return each chamber's RMS texture residual after fitting the modes, relative to its typical value.

        Args:
            appearance: An array from `extract_appearance_vector`. NaN values are ignored.
        """
        deviations = ((appearance - self.mean) / self.scales).ravel()
        is_observed = np.isfinite(deviations)
        modes = self.modes.astype(np.float32)
        observed_modes = modes[:, is_observed]
        normal_matrix = observed_modes @ observed_modes.T + VALUES_PER_INDEPENDENT_SAMPLE * np.eye(len(modes))
        coefficients = np.linalg.solve(normal_matrix, observed_modes @ deviations[is_observed])
        residuals = np.ma.masked_invalid(deviations - coefficients @ modes).reshape(appearance.shape)
        return np.sqrt((residuals[..., TEXTURE_SLICE] ** 2).mean(axis=(1, 2)).filled(0)) / self.typical_residuals


def check_appearance_residuals(
    check: AppearanceCheck | Path,
    modality: Modality,
    image: Volume,
    labels: Volume,
    unmeasured_labels: Collection[int],
) -> tuple[float, list[QualityWarning]]:
    """Compare the chambers' outlines in a normalized image with an appearance model.

    Args:
        check: The shipped model, no check, or a model's directory.

    Returns:
        The largest residual, and a warning if it exceeds `MAX_RESIDUAL`. The residual is NaN unless all four chambers
        are measured, because the model describes only complete, contrast-enhanced hearts.
    """
    if check == AppearanceCheck.NONE:
        return np.nan, []
    model = AppearanceModel.load(modality, check if isinstance(check, Path) else None)
    appearance = extract_appearance_vector(image, labels, model.centroids)
    if appearance is None or any(chamber.label in unmeasured_labels for chamber in CHAMBERS):
        return np.nan, []
    residuals = model.compute_residuals(appearance)
    max_residual = float(residuals.max())
    names = [chamber.name for chamber, residual in zip(CHAMBERS, residuals, strict=True) if residual > MAX_RESIDUAL]
    if not names:
        return max_residual, []
    text = (
        f"The image looks unusual along the outline of: {', '.join(names)} (residual {max_residual:.2f}, where up to "
        f"{MAX_RESIDUAL:.2f} is good). Check these outlines."
    )
    return max_residual, [QualityWarning(WarningCode.UNUSUAL_APPEARANCE, text, CHAMBERS[residuals.argmax()].label)]


def extract_appearance_vector(image: Volume, labels: Volume, reference_centroids: np.ndarray) -> np.ndarray | None:
    """Sample shape and texture along rays, in the orientation of a heart with the (4, 3) `reference_centroids`.

    Returns:
        (4, RAY_COUNT, values), with NaN for the rays whose profile leaves the image. None if a chamber is absent, or
        no profile lies inside the image.
    """
    centroids = compute_chamber_centroids(labels)
    if centroids is None:
        return None
    chamber_labels = np.array([chamber.label for chamber in CHAMBERS])
    size_mm = np.cbrt(np.bincount(labels.values.ravel())[chamber_labels].sum() * labels.grid.spacing.prod())
    matrix, _ = estimate_similarity_transform(centroids, reference_centroids)
    rotation = matrix / np.cbrt(np.linalg.det(matrix))
    rays = size_mm * rotation @ _build_ray_directions()

    def compute_ray_points(distances: np.ndarray) -> np.ndarray:
        """Return (3, chambers, rays, distances) positions."""
        return centroids.T[..., None, None] + rays[:, None, :, None] * distances

    is_inside = labels.sample_nearest_3xn(compute_ray_points(RAY_SAMPLE_DISTANCES)) == chamber_labels[:, None, None]
    radii = np.where(is_inside, RAY_SAMPLE_DISTANCES, 0).max(axis=2, keepdims=True)
    profile_points = compute_ray_points(radii + PROFILE_OFFSETS)
    is_observed = np.asarray(image.contains_points_3xn(profile_points).all(axis=2))
    if not is_observed.any():
        return None
    texture = image.interpolate_3xn(profile_points)
    texture = (texture - texture[is_observed].mean()) / (texture[is_observed].std() + 1e-6)
    boundary_points = np.moveaxis(compute_ray_points(radii)[..., 0], 0, -1)
    shape = (boundary_points - centroids.mean(axis=0)) @ rotation / size_mm
    return np.where(is_observed[..., None], np.concatenate([shape, texture], axis=2), np.nan)


def compute_chamber_centroids(labels: Volume) -> np.ndarray | None:
    """Return (4, 3) centroids in mm, or None if a chamber is absent.

    They are weighted toward each chamber's thickest part, because the RV's plain centroid can lie in the septum.
    """
    masks = np.array([labels.values[::2, ::2, ::2] == chamber.label for chamber in CHAMBERS])
    if not masks.any(axis=(1, 2, 3)).all():
        return None
    weights = (masks * apply_gaussian_filter(masks, 2.0) ** 4).reshape(len(masks), -1)
    positions = compute_voxel_positions_3xn(labels.grid)[:, ::2, ::2, ::2].reshape(3, -1).T
    return weights @ positions / weights.sum(axis=1, keepdims=True)


def _build_ray_directions() -> np.ndarray:
    """Return (3, RAY_COUNT) unit vectors on a Fibonacci spiral."""
    z = (2 * np.arange(RAY_COUNT) + 1) / RAY_COUNT - 1
    azimuths = np.pi * (3 - np.sqrt(5)) * np.arange(RAY_COUNT)
    radii = np.sqrt(1 - z**2)
    return np.array([radii * np.cos(azimuths), radii * np.sin(azimuths), z])
