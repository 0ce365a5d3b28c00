"""The output of a whole-heart method for one frame."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from heartfit.geometry.heart_mesh import HeartMesh
from heartfit.geometry.mesh import Mesh
from heartfit.image.volume import Volume
from heartfit.options import WholeHeartMethod
from heartfit.structures import Structure
from heartfit.whole_heart.quality.checks import QualityAssessment


@dataclass(frozen=True, eq=False, kw_only=True)
class FrameSegmentation:
    """The data from which the pipeline builds a `Result`.

    Attributes:
        method: The method that ran.
        structures: The structures that the method labels.
        labels: uint8 label values on the scan's grid.
        surfaces: One closed mesh per structure, by structure key, in LPS mm, if the method produces them.
        probabilities: Otherwise each structure's probability, by label value, from which the pipeline makes them.
        quality: The outcome of the quality checks.
        heart: The whole-heart mesh, if the method produces one.
    """

    method: WholeHeartMethod
    structures: tuple[Structure, ...]
    labels: np.ndarray
    surfaces: Mapping[str, Mesh] = field(default_factory=dict)
    probabilities: Mapping[int, Volume] = field(default_factory=dict)
    quality: QualityAssessment
    heart: HeartMesh | None = None
