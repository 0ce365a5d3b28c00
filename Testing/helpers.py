"""Helpers that tests of several packages share."""

import numpy as np

from heartfit.measurement.measurements import measure

ALL_FRAMES = object()


def compute_dice(actual, expected, label=None):
    """Return the Dice coefficient of two masks, or of one label value in two label maps."""
    if label is not None:
        actual, expected = actual == label, expected == label
    return 2 * np.count_nonzero(actual & expected) / (np.count_nonzero(actual) + np.count_nonzero(expected))


def get_values(result, frame=ALL_FRAMES):
    """Return the measured values by key, optionally only those whose `frame` is the given one."""
    return {value.key: value.value for value in measure(result) if frame is ALL_FRAMES or value.frame == frame}


def get_warning_codes(result):
    return {summary.warning.code for summary in result.warning_summaries}
