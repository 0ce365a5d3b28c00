"""A trained short-axis model, and the arrays in which it is stored."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache
from pathlib import Path

import numpy as np

from heartfit.geometry.shape_model import ShapeModel
from heartfit.io.models import read_model
from heartfit.learning.boosting import StumpEnsemble
from heartfit.learning.unet import Weights
from heartfit.myocardium.cmrep.shape_prior import MedialPriors
from heartfit.myocardium.cmrep.skeleton import Skeleton
from heartfit.myocardium.cmrep.thickness_prior import ThicknessField
from heartfit.options import PathName, ThicknessPriorType, parse_choice
from heartfit.result.metadata import ModelIdentity

MODEL_KIND = "myocardium"
# The prefixes of the networks' array keys. Stored models depend on this spelling.
LABELER_NAME = "labeller"
LOCATOR_NAME = "locator"
NETWORK_NAMES = (LABELER_NAME, LOCATOR_NAME)


@dataclass(frozen=True)
class MedialModel:
    """A trained model. Each component is deserialized when it is first used.

    Attributes:
        identity: The name, hash and license in the model's manifest.
        arrays: The stored arrays, by key.
        thickness_prior: The thickness prior that `priors` selects.
    """

    identity: ModelIdentity
    arrays: Mapping[str, np.ndarray] = field(compare=False)
    thickness_prior: ThicknessPriorType = MedialPriors.thickness_prior

    @classmethod
    def load(cls, directory: PathName | None = None) -> "MedialModel":
        """Load the model in `directory`; if None, the shipped model."""
        identity, arrays = read_model(MODEL_KIND, Path(directory) if directory else None)
        return _intern_model(cls(identity, arrays))

    def with_thickness_prior(self, thickness_prior: ThicknessPriorType | str | None) -> "MedialModel":
        """Return the model with another thickness prior. None keeps the current one."""
        choice = parse_choice("thickness_prior", thickness_prior or self.thickness_prior, ThicknessPriorType)
        return _intern_model(replace(self, thickness_prior=choice))

    @property
    def has_networks(self) -> bool:
        """False for a model that was trained without PyTorch."""
        return all(f"{name}.scores.bias" in self.arrays for name in NETWORK_NAMES)

    @cached_property
    def priors(self) -> MedialPriors:
        """The template, and the priors on shape and thickness."""
        return replace(deserialize_priors(self.arrays), thickness_prior=self.thickness_prior)

    @cached_property
    def detectors(self) -> StumpEnsemble:
        """One boosted detector per boundary vertex."""
        return StumpEnsemble(
            features=self.arrays["detectors.features"],
            thresholds=self.arrays["detectors.thresholds"],
            votes=self.arrays["detectors.votes"],
            bias=self.arrays["detectors.bias"],
        )

    @cached_property
    def labeler(self) -> Weights:
        """The network that classifies the pixels around the heart."""
        return self._deserialize_network(LABELER_NAME)

    @cached_property
    def locator(self) -> Weights:
        """The network that finds the heart in the whole field of view."""
        return self._deserialize_network(LOCATOR_NAME)

    def _deserialize_network(self, name: str) -> Weights:
        prefix = f"{name}."
        keys = [key for key in self.arrays if key.startswith(prefix)]
        return {key.removeprefix(prefix): self.arrays[key].astype(np.float32) for key in keys}


@lru_cache(4)
def _intern_model(model: MedialModel) -> MedialModel:
    """Return the first instance that equals `model`, so that equal models share their deserialized components."""
    return model


def build_model_arrays(
    priors: MedialPriors, detectors: StumpEnsemble, networks: Mapping[str, Weights]
) -> dict[str, np.ndarray]:
    """Return all arrays of a model, by stored key. `networks` is empty, or has the keys `NETWORK_NAMES`."""
    arrays = {
        **serialize_priors(priors),
        "detectors.features": detectors.features,
        "detectors.thresholds": detectors.thresholds,
        "detectors.votes": detectors.votes,
        "detectors.bias": detectors.bias,
    }
    for name, weights in networks.items():
        arrays |= serialize_network(name, weights)
    return arrays


def serialize_network(name: str, weights: Weights) -> dict[str, np.ndarray]:
    """Return the float16 arrays, by stored key, of the network with one of `NETWORK_NAMES`."""
    return {f"{name}.{key}": values.astype(np.float16) for key, values in weights.items()}


def serialize_priors(priors: MedialPriors) -> dict[str, np.ndarray]:
    """Return the priors' arrays, by stored key."""
    return {
        "triangles": priors.skeleton.control_triangles,
        "sheets": priors.skeleton.control_sheets,
        "template": priors.template,
        "landmarks": priors.landmarks,
        "shape.mean": priors.shape.mean,
        "shape.modes": priors.shape.modes,
        "thickness.mean": priors.thickness.mean,
        "thickness.deviation": priors.thickness.deviation,
        "thickness.step_mean": priors.thickness.difference_mean,
        "thickness.step_deviation": priors.thickness.difference_deviation,
        "thickness.modes": priors.thickness.modes,
        "thickness.noise_mm": priors.thickness.noise_mm,
    }


def deserialize_priors(arrays: Mapping[str, np.ndarray]) -> MedialPriors:
    """Build priors from the arrays of `serialize_priors`."""
    return MedialPriors(
        skeleton=Skeleton(arrays["triangles"], arrays["sheets"]),
        template=arrays["template"],
        landmarks=arrays["landmarks"],
        shape=ShapeModel(mean=arrays["shape.mean"], modes=arrays["shape.modes"]),
        thickness=ThicknessField(
            mean=arrays["thickness.mean"],
            deviation=arrays["thickness.deviation"],
            difference_mean=arrays["thickness.step_mean"],
            difference_deviation=arrays["thickness.step_deviation"],
            modes=arrays["thickness.modes"],
            noise_mm=arrays["thickness.noise_mm"],
        ),
    )
