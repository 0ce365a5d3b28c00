"""Couples the models of a cine's frames, by attenuating the high harmonics of their control points' motion."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np

from heartfit.geometry.arrays import dot
from heartfit.myocardium.cmrep.atoms import Atoms
from heartfit.myocardium.fitting.extent import SliceExtent
from heartfit.myocardium.fitting.medial_fit import MedialFit

# The harmonic of the heart rate that keeps half its amplitude.
CUTOFF_HARMONIC = 6.0
# The largest root mean square by which smoothing moves a boundary along its normals. More than noise is true motion.
MAX_DISPLACEMENT_MM = 0.5


def smooth_motion(fits: Sequence[MedialFit]) -> list[MedialFit]:
    """Replace the control points of one whole cycle by their periodic smoothing spline. The models may be invalid.

    The spline minimizes the squared distance from the fits, plus a multiple of its squared third derivative in time.
    """
    spectrum = np.fft.rfft([fit.atoms.control_points for fit in fits], axis=0)
    gains = 1 / (1 + (np.arange(len(spectrum)) / CUTOFF_HARMONIC) ** 6)
    return list(map(_move_toward, fits, np.fft.irfft(gains[:, None, None] * spectrum, len(fits), axis=0)))


def find_apical_outliers(extent: SliceExtent, adjacent_extents: Iterable[SliceExtent]) -> dict[int, int]:
    """Find the shells of a frame that reach a more apical slice than in both adjacent frames.

    The apex hardly moves, so such a slice is noise. It would move the model's tip by a whole slice spacing.

    Returns:
        By the label of each such shell, its last slice in the adjacent frames.
    """
    last_slices = [adjacent_extent.last_slices for adjacent_extent in adjacent_extents]
    limits = {label: max(slices[label] for slices in last_slices) for label in extent.last_slices}
    return {
        label: limit
        for label, limit in limits.items()
        if extent.first_slices[label] <= limit < extent.last_slices[label]
    }


def _move_toward(fit: MedialFit, control_points: np.ndarray) -> MedialFit:
    """Move a fit toward `control_points`, by at most `MAX_DISPLACEMENT_MM`."""
    atoms = Atoms(fit.atoms.skeleton, control_points)
    displacement_mm = np.sqrt(np.mean(dot(atoms.boundary - fit.atoms.boundary, fit.atoms.normals) ** 2))
    if displacement_mm > MAX_DISPLACEMENT_MM:
        steps = MAX_DISPLACEMENT_MM / displacement_mm * (control_points - fit.atoms.control_points)
        atoms = Atoms(atoms.skeleton, fit.atoms.control_points + steps)
    return replace(fit, atoms=atoms)
