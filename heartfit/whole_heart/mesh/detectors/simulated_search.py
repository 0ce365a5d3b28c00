"""Each triangle's boundary function, as selected by simulated search (Peters et al., Med Image Anal 14:70, 2010).

A function is F = sign (n . grad I) (g + |grad I|) / (g^2 + |grad I|^2), which damps gradients above g. It is 0 wherever
the intensity inside, the intensity outside or their difference leaves the triangle's own interval.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from heartfit.image.volume import Volume
from heartfit.options import Modality
from heartfit.whole_heart.atlas.propagation import MovingImage
from heartfit.whole_heart.mesh.boundary_search import BoundaryProbes
from heartfit.whole_heart.mesh.detectors.boosted import (
    PATTERN_STEPS,
    QUANTIZATION_LEVEL_COUNT,
    compute_image_channels,
    compute_profile_features,
    get_step_index,
    mask_uncovered_probes,
)
from heartfit.whole_heart.mesh.model import MeshModel

# Kinds of `compute_profile_features`: the relative intensity, the square root of the gradient magnitude, and the
# central difference along the probe.
INTENSITY_FEATURE = 1
GRADIENT_MAGNITUDE_FEATURE = 3
GRADIENT_FEATURE = 5
# The distances from a candidate at which the intensities inside and outside are averaged.
SIDE_STEPS = (1, 2)
# Signed values of g, in percent of the blood's intensity per two steps. A triangle with 0 detects no boundary.
GRADIENT_CAPS = (0, 15, -15, 30, -30, 60, -60)


@dataclass(frozen=True, eq=False)
class BoundaryProfiles:
    """The image values at each candidate of N probes.

    Attributes:
        gradients: (N, candidates) the gradient's component along the probe.
        gradient_magnitudes: (N, candidates) the gradient's length.
        statistics: (3, N, candidates) the quantized intensity inside, that outside, and their difference.
    """

    gradients: np.ndarray
    gradient_magnitudes: np.ndarray
    statistics: np.ndarray

    @classmethod
    def from_probes(cls, channels: Volume, probes: BoundaryProbes, inside_labels: np.ndarray) -> Self:
        """Sample the profiles. The arguments are those of `compute_profile_features`."""
        features = compute_profile_features(channels, probes, inside_labels).swapaxes(1, 2)

        def get_feature(kind: int, offset_steps: int = 0) -> np.ndarray:
            start = PATTERN_STEPS + offset_steps
            return features[kind, :, start : start + probes.candidate_count].astype(np.float32)

        inner = sum(get_feature(INTENSITY_FEATURE, -steps) for steps in SIDE_STEPS) / len(SIDE_STEPS)
        outer = sum(get_feature(INTENSITY_FEATURE, steps) for steps in SIDE_STEPS) / len(SIDE_STEPS)
        gradients = (get_feature(GRADIENT_FEATURE) + 0.5) / QUANTIZATION_LEVEL_COUNT - 0.5
        magnitudes = ((get_feature(GRADIENT_MAGNITUDE_FEATURE) + 0.5) / QUANTIZATION_LEVEL_COUNT) ** 2
        return cls(gradients, np.maximum(magnitudes, np.abs(gradients)), np.array([inner, outer, outer - inner]))

    def compute_edge_response(self, signed_caps: np.ndarray) -> np.ndarray:
        """Return F, for values of `GRADIENT_CAPS` that broadcast with (N, candidates)."""
        caps = np.abs(signed_caps) / np.float32(100)
        magnitudes = self.gradient_magnitudes
        return np.sign(signed_caps) * self.gradients * (caps + magnitudes) / (caps**2 + magnitudes**2)

    def is_within_intervals(self, intervals: np.ndarray) -> np.ndarray:
        """Return whether each of `statistics` lies within the lower and upper bounds `intervals` (2, 3, N)."""
        return (self.statistics >= intervals[0, ..., None]) & (self.statistics <= intervals[1, ..., None])


class SimulatedSearchDetector:
    """Scores probes whose step is one of `STEPS_MM`."""

    def __init__(self, model: MeshModel, modality: Modality, image: MovingImage) -> None:
        self.template = model.template
        self.image = image
        self.channels = compute_image_channels(image.image)
        self.caps = model.arrays[format_simulated_search_key(modality, "caps")]
        self.intervals = model.arrays[format_simulated_search_key(modality, "intervals")]

    def __call__(self, probes: BoundaryProbes) -> np.ndarray:
        """Return (N, candidate_count) scores."""
        step_index = get_step_index(probes)
        triangle_indices = probes.triangle_indices
        profiles = BoundaryProfiles.from_probes(self.channels, probes, self.template.face_labels[triangle_indices, 0])
        responses = profiles.compute_edge_response(self.caps[step_index, triangle_indices, None])
        is_accepted = profiles.is_within_intervals(self.intervals[step_index][..., triangle_indices]).all(axis=0)
        return mask_uncovered_probes(np.where(is_accepted, responses, 0), probes, self.image)


def format_simulated_search_key(modality: Modality, array_name: str) -> str:
    """Return the stored key of one array of the boundary functions for a modality."""
    return f"simulated-search.{modality}.{array_name}"
