"""Reduces class probabilities to one heart, by removing disconnected components and unreliable basal slices."""

import numpy as np
from scipy import ndimage

from heartfit.errors import NoHeartError
from heartfit.geometry.grid import compute_bounding_box
from heartfit.myocardium.cmrep.skeleton import SHELLS
from heartfit.structures import LV, LV_WALL, RV

# Only the locator network has the last class. Its WALL_CLASS is then the anterior half of the LV wall.
BACKGROUND_CLASS, LV_CLASS, RV_CLASS, WALL_CLASS, INFERIOR_WALL_CLASS = range(5)
RV_CONTACT_PIXELS = 3
MIN_SLICE_COUNT = 3
# Connects a pixel with its four neighbors in the same slice.
IN_PLANE_STRUCTURE = np.pad(ndimage.generate_binary_structure(2, 1)[None], ((1, 1), (0, 0), (0, 0)))
# Thresholds for a basal slice, as fractions of the median slice's certainty and of the largest slice's area.
MIN_BASAL_CERTAINTY = {LV.label: 0.75, RV.label: 0.78, LV_WALL.label: 0.83}
MIN_BASAL_AREA_FRACTION = {LV.label: 0.2, RV.label: 0.1, LV_WALL.label: 0.2}

# By shell label, the (slices, rows, columns) probability that a pixel is inside the shell. Slices start at the base.
type ShellProbabilities = dict[int, np.ndarray]


def create_no_heart_error() -> NoHeartError:
    """Create the error that every stage raises if the image does not show both ventricles."""
    return NoHeartError(
        "No heart was found. Check that the image is a short-axis cine MRI of both ventricles, "
        "and that any landmarks belong to it. If you gave none, place them."
    )


def compute_shell_probabilities(
    class_probabilities: np.ndarray, missing_slices: tuple[int, ...] = ()
) -> ShellProbabilities:
    """Convert class probabilities to those of one heart's shells.

    Args:
        class_probabilities: (slices, rows, columns, classes).
        missing_slices: Slices to ignore. Their probabilities are 0.

    Raises:
        NoHeartError: The LV has too few slices, or there is no RV.
    """
    if missing_slices:
        observed_slices = np.delete(np.arange(len(class_probabilities)), missing_slices)
        shell_probabilities = {label: np.zeros(class_probabilities.shape[:-1], np.float32) for label in SHELLS}
        for label, probabilities in compute_shell_probabilities(class_probabilities[observed_slices]).items():
            shell_probabilities[label][observed_slices] = probabilities
        return shell_probabilities

    lv_probabilities = class_probabilities[..., LV_CLASS]
    rv_probabilities = class_probabilities[..., RV_CLASS]
    epicardial_probabilities = lv_probabilities + class_probabilities[..., WALL_CLASS:].sum(axis=-1)
    epicardial_mask = epicardial_probabilities > 0.5
    epicardial_mask = _select_largest_per_slice(_select_largest_component(epicardial_mask, epicardial_mask))
    lv_mask = _select_largest_per_slice((lv_probabilities > 0.5) & epicardial_mask)
    contact_size = 2 * RV_CONTACT_PIXELS + 1
    contact_mask = ndimage.maximum_filter(epicardial_mask, (1, contact_size, contact_size))
    rv_mask = _select_largest_per_slice(_select_largest_component(rv_probabilities > 0.5, contact_mask))
    if (
        lv_mask.any(axis=(1, 2)).sum() < MIN_SLICE_COUNT - 1
        or epicardial_mask.any(axis=(1, 2)).sum() < MIN_SLICE_COUNT
        or not rv_mask.any()
    ):
        raise create_no_heart_error()
    return {
        LV.label: _conform_to_mask(lv_probabilities, lv_mask),
        RV.label: _conform_to_mask(rv_probabilities, rv_mask),
        LV_WALL.label: _conform_to_mask(epicardial_probabilities, epicardial_mask),
    }


def estimate_base_slices(shell_probabilities: ShellProbabilities) -> dict[int, int]:
    """Return each shell's most basal slice, by label.

    Near the valves a network is uncertain, and labels only a fragment. A slice is included entirely or not at all.
    """
    is_reliable = {}
    for label, probabilities in shell_probabilities.items():
        mask = probabilities > 0.5
        areas = mask.sum(axis=(1, 2))
        certainties = np.sum(probabilities, axis=(1, 2), where=mask) / areas.clip(1)
        is_certain = certainties >= MIN_BASAL_CERTAINTY[label] * np.median(certainties[areas > 0])
        is_reliable[label] = is_certain & (areas >= MIN_BASAL_AREA_FRACTION[label] * areas.max())
    lv_base = int(np.argmax(is_reliable[LV.label] & is_reliable[LV_WALL.label]))
    rv_base = int(np.argmax(is_reliable[RV.label]))
    return {LV.label: lv_base, RV.label: rv_base, LV_WALL.label: lv_base}


def threshold_shell_probabilities(shell_probabilities: ShellProbabilities) -> np.ndarray:
    """Return the (slices, rows, columns) uint8 label map."""
    labels = np.zeros(shell_probabilities[LV.label].shape, np.uint8)
    for label in (RV.label, LV_WALL.label, LV.label):
        labels[shell_probabilities[label] > 0.5] = label
    return labels


def _conform_to_mask(probabilities: np.ndarray, mask: np.ndarray) -> np.ndarray:
    """Replace by 0 or 1 the probabilities whose threshold disagrees with `mask`."""
    return np.where(mask == (probabilities > 0.5), probabilities, mask)


def _select_largest_component(mask: np.ndarray, counted_mask: np.ndarray) -> np.ndarray:
    """Select the 3D component with the most pixels in `counted_mask`. It may skip a slice, which may be corrupted."""
    selection = np.zeros_like(mask)
    box = compute_bounding_box(mask)
    if not box:
        return selection
    cropped_mask = mask[box]
    bridged_mask = cropped_mask.copy()
    bridged_mask[1:-1] |= cropped_mask[:-2] & cropped_mask[2:]
    components, _ = ndimage.label(bridged_mask)
    sizes = np.bincount(components[cropped_mask & counted_mask[box]], minlength=1)
    selection[box] = cropped_mask & (components == sizes.argmax())
    return selection


def _select_largest_per_slice(mask: np.ndarray) -> np.ndarray:
    """Select the largest 2D component of each slice, and fill its holes."""
    selection = np.zeros_like(mask)
    box = compute_bounding_box(mask)
    if not box:
        return selection
    cropped_mask = mask[box]
    components, component_count = ndimage.label(cropped_mask, IN_PLANE_STRUCTURE)
    largest_labels = [
        np.bincount(labels[is_set]).argmax() if is_set.any() else component_count + 1
        for labels, is_set in zip(components, cropped_mask, strict=True)
    ]
    # The margin connects the background outside a slice's component. Any other background is a hole.
    is_background = np.pad(
        components != np.reshape(largest_labels, (-1, 1, 1)), ((0, 0), (1, 1), (1, 1)), constant_values=True
    )
    backgrounds, _ = ndimage.label(is_background, IN_PLANE_STRUCTURE)
    selection[box] = backgrounds[:, 1:-1, 1:-1] != backgrounds[:, :1, :1]
    return selection
