"""Tube phantoms with a prescribed uncertainty, from the calibrated model. Slices 1 to 9 are labeled."""

from dataclasses import replace

import numpy as np

from heartfit.measurement.intervals import CALIBRATED_MODEL_SHA256
from heartfit.result.metadata import ModelIdentity, ModelRole
from heartfit.structures import RV, SHORT_AXIS_MEASURED_STRUCTURES
from Testing import phantoms

SLICE_UNCERTAINTY_ML = 1.0


def build_uncertain_frame(index, radius, doubts=(), rv_base=1):
    """`doubts` are (structure, slice index, mL). The RV starts in slice `rv_base`."""
    frame = phantoms.build_frame(index, radius)
    uncertain_volumes_ml = np.zeros((3, phantoms.GRID.shape[0]))
    uncertain_volumes_ml[:, 1:-1] = SLICE_UNCERTAINTY_ML
    uncertain_volumes_ml[1, :rv_base] = 0
    frame.labels[:rv_base][frame.labels[:rv_base] == RV.label] = 0
    for structure, slice_index, volume_ml in doubts:
        uncertain_volumes_ml[SHORT_AXIS_MEASURED_STRUCTURES.index(structure), slice_index] = volume_ml
    parameters = replace(frame.state.parameters, base_slices=np.array([1, rv_base, 1]))
    return replace(frame, state=replace(frame.state, uncertain_volumes_ml=uncertain_volumes_ml, parameters=parameters))


def build_calibrated_result(*frames, **scan_fields):
    identity = ModelIdentity("phantom", CALIBRATED_MODEL_SHA256, "CC0-1.0")
    return phantoms.build_result(*frames, **scan_fields).with_model(ModelRole.PRIMARY, identity)
