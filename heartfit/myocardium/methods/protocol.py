"""The interface of a short-axis method. `pipeline.FITTER_BY_METHOD` registers the implementations."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from heartfit.geometry.heart_coordinates import HeartCoordinateSystem
from heartfit.myocardium.fitting.constraints import FitConstraints
from heartfit.myocardium.fitting.medial_fit import MedialFit
from heartfit.myocardium.fitting.view_evidence import ViewEvidence
from heartfit.myocardium.model import MedialModel

# In a cine with this many frames, adjacent frames are similar enough to be smoothed together.
MIN_DENSE_FRAME_COUNT = 15
# By signed frame offset, a function that waits for that frame's fit and returns it.
type NeighborFits = Mapping[int, Callable[[], MedialFit]]


@dataclass(frozen=True, eq=False)
class FitInput:
    """The data that all frames of a fit share.

    Attributes:
        volumes: The voxels of the frames to fit, in temporal order.
        coordinate_system: The heart coordinates on their grid.
        landmarks: (6, 3) in LPS mm.
        model: The trained model.
    """

    volumes: Sequence[np.ndarray]
    coordinate_system: HeartCoordinateSystem
    landmarks: np.ndarray
    model: MedialModel


class Fitter(Protocol):
    """Fits the frames of a `FitInput`.

    The methods take an index into `FitInput.volumes`, and the frame's evidence from long-axis views, if any. They
    return the fit, and the (3, slices) volumes in mL that are expected to be mislabeled, for the LV, the RV and the LV
    wall, from base to apex.
    """

    def prefetch_frame(self, volume_index: int) -> None:
        """Do the work for a frame that depends on no other fit, if the method caches any."""

    def fit_frame(
        self, volume_index: int, neighbor_fits: NeighborFits, views: ViewEvidence | None = None
    ) -> tuple[MedialFit, np.ndarray]:
        """Fit a frame. `neighbor_fits` is empty for the first. Several threads call this at once.

        With at least `MIN_DENSE_FRAME_COUNT` volumes, the model may still need its repair.
        """

    def refit_frame(
        self, volume_index: int, previous_fit: MedialFit, views: ViewEvidence | None = None
    ) -> tuple[MedialFit, np.ndarray]:
        """Fit a frame again. `previous_fit` is its fit under other constraints."""


type FitterFactory = Callable[[FitInput, FitConstraints], Fitter]
