"""The schedules of the mesh fit. Lengths apply to a heart of the mean size, and scale with the patient's."""

from dataclasses import dataclass
from typing import Literal

from heartfit.options import ShapePriorType


@dataclass(frozen=True)
class MeshFitStage:
    """Several iterations of boundary search and deformation.

    Attributes:
        transform: The degrees of freedom: one affine transform for the "whole" heart, one for each of its "parts",
            or free "points".
        iteration_count: The number of searches.
        step_mm: The distance between the candidates of a probe.
        search_radius: The number of candidates on either side of a triangle.
        stride: Each iteration probes every `stride`-th triangle.
        prior_weight: The weight of the shape relative to the detected boundaries.
    """

    transform: Literal["whole", "parts", "points"]
    iteration_count: int
    step_mm: float
    search_radius: int
    stride: int
    prior_weight: float


@dataclass(frozen=True)
class MeshFitSchedule:
    """The stages of one fit.

    Attributes:
        prior: The shape prior of the stages with free points.
        distance_penalty: The score that a candidate loses at the full search radius.
    """

    stages: tuple[MeshFitStage, ...]
    prior: ShapePriorType = ShapePriorType.PCA
    distance_penalty: float = 0.4


LABEL_SCHEDULE = MeshFitSchedule(
    stages=(
        MeshFitStage("whole", iteration_count=3, step_mm=3.0, search_radius=8, stride=8, prior_weight=0.02),
        MeshFitStage("parts", iteration_count=4, step_mm=2.5, search_radius=7, stride=5, prior_weight=0.005),
        MeshFitStage("points", iteration_count=3, step_mm=2.0, search_radius=7, stride=3, prior_weight=4.0),
        MeshFitStage("points", iteration_count=4, step_mm=1.5, search_radius=8, stride=2, prior_weight=0.6),
        MeshFitStage("points", iteration_count=2, step_mm=0.7, search_radius=7, stride=1, prior_weight=0.25),
    )
)
# A coarse fit to an atlas's labels, which only initializes the fit to an image.
ATLAS_SCHEDULE = MeshFitSchedule(
    stages=(
        MeshFitStage("parts", iteration_count=3, step_mm=3.0, search_radius=7, stride=8, prior_weight=0.005),
        MeshFitStage("points", iteration_count=3, step_mm=2.0, search_radius=6, stride=4, prior_weight=3.0),
    )
)
IMAGE_SCHEDULE = MeshFitSchedule(
    stages=(
        MeshFitStage("whole", iteration_count=2, step_mm=2.4, search_radius=7, stride=6, prior_weight=0.02),
        MeshFitStage("parts", iteration_count=3, step_mm=2.4, search_radius=6, stride=6, prior_weight=0.005),
        MeshFitStage("points", iteration_count=2, step_mm=2.4, search_radius=5, stride=4, prior_weight=2.0),
        MeshFitStage("points", iteration_count=4, step_mm=2.4, search_radius=5, stride=3, prior_weight=0.4),
        MeshFitStage("points", iteration_count=2, step_mm=1.2, search_radius=4, stride=2, prior_weight=0.2),
    ),
    prior=ShapePriorType.VIBRATION,
)
