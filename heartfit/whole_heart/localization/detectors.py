"""The learned detectors of marginal space learning, and their stored form."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np

from heartfit.learning.boosting import StumpEnsemble
from heartfit.learning.steerable import SteerableFeatures
from heartfit.options import Modality
from heartfit.whole_heart.modality_models import read_modality_model

LOCALIZER_MODEL_KIND = "localiser"


@dataclass(frozen=True, eq=False)
class MarginalSpaceDetectors:
    """The classifiers of one modality.

    Attributes:
        boxes: The box pairs of the Haar features, which `position` reads.
        pattern: The sampling pattern of the steerable features, which the other classifiers read.
        control_points: One classifier per control point, along a leading axis.
    """

    boxes: np.ndarray
    pattern: np.ndarray
    position: StumpEnsemble
    orientation: StumpEnsemble
    scale: StumpEnsemble
    control_points: StumpEnsemble

    @classmethod
    def load(cls, modality: Modality, directory: Path | None = None) -> Self:
        """Load a directory made by `heartfit train localiser`, or the shipped detectors if it is None."""
        arrays = read_modality_model(modality, LOCALIZER_MODEL_KIND, directory)
        return cls(
            boxes=arrays["boxes"],
            pattern=arrays["pattern"],
            position=_deserialize_stumps(arrays, "position"),
            orientation=_deserialize_stumps(arrays, "orientation"),
            scale=_deserialize_stumps(arrays, "scale"),
            control_points=_deserialize_stumps(arrays, "control_points"),
        )

    def to_arrays(self) -> dict[str, np.ndarray]:
        """Return the stored arrays, except the modality."""
        return {
            "boxes": self.boxes,
            "pattern": self.pattern,
            **_serialize_stumps(self.position, "position"),
            **_serialize_stumps(self.orientation, "orientation"),
            **_serialize_stumps(self.scale, "scale"),
            **_serialize_stumps(self.control_points, "control_points"),
        }

    def compute_log_odds(
        self, classifier: StumpEnsemble, features: SteerableFeatures, origins: np.ndarray, axes: np.ndarray
    ) -> np.ndarray:
        """Return (N,) log-odds, with the pattern at (N, 3) `origins` and along the rows of (N, 3, 3) `axes`, in mm."""
        return classifier.predict_log_odds(features.compute_features(origins, axes, self.pattern, classifier.features))


def _serialize_stumps(stumps: StumpEnsemble, prefix: str) -> dict[str, np.ndarray]:
    return {
        f"{prefix}_features": stumps.features,
        f"{prefix}_thresholds": stumps.thresholds,
        f"{prefix}_votes": stumps.votes,
        f"{prefix}_bias": stumps.bias,
    }


def _deserialize_stumps(arrays: Mapping[str, np.ndarray], prefix: str) -> StumpEnsemble:
    return StumpEnsemble(
        features=arrays[f"{prefix}_features"],
        thresholds=arrays[f"{prefix}_thresholds"],
        votes=arrays[f"{prefix}_votes"],
        bias=arrays[f"{prefix}_bias"],
    )
