"""Applies `papillary='mass'` to the frames of a short-axis result."""

from dataclasses import replace

import numpy as np

from heartfit.image.scan import Scan
from heartfit.myocardium.base import cut_frame
from heartfit.myocardium.fitting.medial_fit import MedialFit
from heartfit.myocardium.model import MedialModel
from heartfit.myocardium.stored_fit import get_medial_state, restore_fit
from heartfit.myocardium.trabeculae import segment_trabeculae
from heartfit.result.basal_fractions import select_active_planes
from heartfit.result.frame import Frame
from heartfit.result.result import Result


def count_trabeculae_as_mass(result: Result, scan: Scan, model: MedialModel) -> Result:
    """Label the papillary muscles and trabeculae as wall in every frame of an unedited result of `scan` and `model`."""
    frames = [
        label_frame_trabeculae(frame, restore_fit(result, frame, model), scan.voxels[frame.index])
        for frame in result.frames
    ]
    return replace(result, frames=tuple(frames))


def label_frame_trabeculae(frame: Frame, fit: MedialFit, volume: np.ndarray) -> Frame:
    """Segment the trabeculae in the frame's image `volume`, and rebuild its labels and surfaces from its `fit`."""
    state = get_medial_state(frame)
    missing_slices = fit.coordinate_system.slice_indices[state.missing_slices].tolist()
    planes = select_active_planes(frame, fit.coordinate_system.grid)
    state = replace(state, trabecular_mask=segment_trabeculae(volume, fit, planes, missing_slices))
    return cut_frame(replace(frame, state=state), fit)
