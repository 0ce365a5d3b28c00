"""Restores the medial fit that a frame of a short-axis result stores."""

from heartfit.errors import InputError, ModelError
from heartfit.myocardium.fitting.medial_fit import MedialFit
from heartfit.myocardium.model import MedialModel
from heartfit.result.fit_state import MedialFitState
from heartfit.result.frame import Frame
from heartfit.result.result import Result


def get_medial_state(frame: Frame) -> MedialFitState:
    """Return the frame's state, or raise an `InputError` if it has no medial model."""
    if not isinstance(frame.state, MedialFitState):
        raise InputError(
            f"Frame {frame.index} of this result holds no medial model. Run the short-axis segmentation first."
        )
    return frame.state


def get_automatic_state(frame: Frame) -> MedialFitState:
    """Return the state from before the frame's corrections and painting. Format 1 stored only the corrected one."""
    state = get_medial_state(frame)
    while state.source:
        state = state.source
    return state


def restore_fit(result: Result, frame: Frame, model: MedialModel) -> MedialFit:
    """Return the frame's fit, or raise a `ModelError` if it does not have the mesh of `model`."""
    state = get_medial_state(frame)
    skeleton = model.priors.skeleton
    if len(state.parameters.control_points) != skeleton.control_count:
        raise ModelError(
            f"This result needs the mesh of its own model, '{result.primary_model.name}'. Give that model as `model`."
        )
    return MedialFit.from_parameters(result.grid, skeleton, state.parameters)
