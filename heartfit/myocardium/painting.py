"""Decides which of a frame's painted voxels survive a change of its corrections."""

import numpy as np

from heartfit.myocardium.base import compute_painted_mask
from heartfit.myocardium.correction_checks import find_painted_slices
from heartfit.myocardium.fitting.constraints import convert_slice_index
from heartfit.myocardium.fitting.medial_fit import MedialFit
from heartfit.myocardium.pins import find_pin_slice
from heartfit.myocardium.stored_fit import get_medial_state
from heartfit.result.fit_state import MedialFitState
from heartfit.result.frame import Frame
from heartfit.result.valve_plane import CUT_LABELS_BY_VENTRICLE


def select_kept_painting(
    frame: Frame, fit: MedialFit, new_state: MedialFitState, new_labels: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the painted voxels that no new correction overrides, and all voxels that keep their labels.

    A painted slice keeps all its labels, unless a correction changed in it. Otherwise, fragments of what was erased
    would reappear wherever the model or a plane has moved.

    Args:
        frame: The frame before the change.
        fit: Its model.
        new_state: Has the new corrections and carried bases.
        new_labels: The label map under the new bases, without painting.
    """
    old_state = get_medial_state(frame)
    if not (frame.outdated or old_state.painted):
        return np.zeros(frame.labels.shape, bool), np.zeros(frame.labels.shape, bool)
    old, new = old_state.corrections, new_state.corrections
    coordinate_system = fit.coordinate_system
    get_slices = coordinate_system.get_slices
    painted_mask = compute_painted_mask(frame, fit)
    painted_slices = get_slices(painted_mask)  # A view: writing to it updates `painted_mask`.
    for slice_index in set(new.left_out) - set(old.left_out):
        painted_slices[convert_slice_index(coordinate_system, slice_index)] = False

    is_corrected = np.zeros(painted_slices.shape, bool)
    is_corrected[[find_pin_slice(coordinate_system, pin) for pin in set(old.pins) ^ set(new.pins)]] = True
    for ventricle, labels in CUT_LABELS_BY_VENTRICLE.items():
        is_ventricle = get_slices(np.isin(frame.labels, labels) | np.isin(new_labels, labels))
        if old.apexes.get(ventricle) != new.apexes.get(ventricle):
            apexes = [corrections.apexes[ventricle] for corrections in (old, new) if ventricle in corrections.apexes]
            ranks = [convert_slice_index(coordinate_system, slice_index) for slice_index in apexes]
            is_corrected[min(ranks) + 1 :] = True
            if ventricle in new.apexes:
                painted_slices[ranks[-1] + 1 :] &= ~is_ventricle[ranks[-1] + 1 :]
        if old.bases.get(ventricle) != new.bases.get(ventricle):
            new_rank = int((get_slices(new_labels) == ventricle).any(axis=(1, 2)).argmax())
            stop = max(fit.extent.first_slices[ventricle], new_rank)
            is_corrected[:stop] = True
            if ventricle in new.bases:
                # A new base overrides that ventricle's painting above both the old and the new base.
                painted_slices[:stop] &= ~is_ventricle[:stop]
        elif old_state.carried_bases.get(ventricle) != new_state.carried_bases.get(ventricle):
            is_corrected |= is_ventricle & ~find_painted_slices(painted_slices, is_ventricle)[:, None, None]

    preserved_mask = painted_mask.copy()
    get_slices(preserved_mask)[...] |= painted_slices.any(axis=(1, 2), keepdims=True) & ~is_corrected
    return painted_mask, preserved_mask
