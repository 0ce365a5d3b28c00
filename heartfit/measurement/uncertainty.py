"""What is uncertain about a short-axis volume in one frame: its contours, and the slice at which the ventricle ends.

Both follow from `MedialFitState.uncertain_volumes_ml`. A basal slice is ventricle or atrium as a whole, so it gives
discrete alternatives. The other slices give a continuous error.
"""

import math
from dataclasses import dataclass

import numpy as np

from heartfit.diagnostics import WarningCode
from heartfit.geometry.heart_coordinates import HeartCoordinateSystem
from heartfit.measurement.volumes import get_volume_ml
from heartfit.myocardium.cmrep.skeleton import SHELLS
from heartfit.myocardium.stored_fit import get_medial_state
from heartfit.result.basal_fractions import select_active_planes
from heartfit.result.frame import Frame
from heartfit.result.result import Result
from heartfit.result.valve_plane import PlaneSource
from heartfit.structures import LV, RV, SHORT_AXIS_MEASURED_STRUCTURES, Structure

# The fit has decided against an alternative, so it is not the more probable one.
MAX_ALTERNATIVE_PROBABILITY = 0.5
MIN_REMAINING_SLICE_COUNT = 2
# The error of a valve plane from long-axis views, along the LV's axis.
LONG_AXIS_PLANE_SIGMA_MM = 2.0
INDISTINCT_PLANE_SIGMA_MM = 6.0
# From this weight, a base that the user has chosen in another frame also locates this one.
MIN_CARRIED_WEIGHT = 0.5


@dataclass(frozen=True, kw_only=True)
class BaseAlternative:
    """A ventricle that has one slice more or fewer at its base.

    Attributes:
        slice_index: The grid index of that slice.
        base_slice: The grid index of the most basal slice in this alternative.
        probability: By the network.
        volume_ml: The structure's volume in this alternative.
    """

    slice_index: int
    base_slice: int
    probability: float
    volume_ml: float

    @property
    def adds_slice(self) -> bool:
        """Whether the slice becomes ventricle."""
        return self.slice_index == self.base_slice


@dataclass(frozen=True, kw_only=True)
class VolumeUncertainty:
    """The uncertainty of one structure's volume in one frame.

    Attributes:
        volume_ml: The measured volume.
        contour_ml: The volume that the network expects to be mislabeled, apart from `alternatives`.
        slice_volume_ml: The volume in whole slices, if a valve plane from the stack alone gives `volume_ml`. Otherwise
            the two are equal.
        plane_sigma_ml: The standard deviation due to a plane from long-axis views; 0 without one.
        alternatives: None of them if the user or the long-axis views have located the base.
    """

    volume_ml: float
    contour_ml: float
    slice_volume_ml: float
    plane_sigma_ml: float = 0.0
    alternatives: tuple[BaseAlternative, ...] = ()


def estimate_volume_uncertainty(result: Result, frame: Frame, structure: Structure) -> VolumeUncertainty:
    """Analyze a labeled cavity or the LV wall, in a frame with a `MedialFitState`."""
    state = get_medial_state(frame)
    coordinates = state.parameters.build_coordinate_system(result.grid)
    slice_indices = coordinates.slice_indices.tolist()
    cavity = RV if structure == RV else LV
    fitted_base_slice = state.parameters.base_slices[SHELLS.index(cavity.label)]
    base = slice_indices[state.corrections.bases.get(cavity.label, fitted_base_slice)]
    volumes_ml, uncertain_ml = _compute_slice_volumes_ml(frame, coordinates, structure, base)
    volume_ml = get_volume_ml(result, frame, structure)
    plane = select_active_planes(frame, result.grid).get(cavity.label)
    if plane and plane.source == PlaneSource.LONG_AXIS:
        area_ml_per_mm = volumes_ml[base] / coordinates.slice_spacing_mm
        is_indistinct = any(warning.code is WarningCode.INDISTINCT_VALVE for warning in result.scan_warnings)
        sigma_mm = INDISTINCT_PLANE_SIGMA_MM if is_indistinct and cavity == LV else LONG_AXIS_PLANE_SIGMA_MM
        outflow_sigma_ml = plane.outflow_tract.uncertain_volume_ml if plane.outflow_tract else 0
        return VolumeUncertainty(
            volume_ml=volume_ml,
            contour_ml=float(uncertain_ml[base:].sum()),
            slice_volume_ml=volume_ml,
            plane_sigma_ml=math.hypot(sigma_mm * area_ml_per_mm, outflow_sigma_ml),
        )

    # The ambiguity of the basal slice is not an error of its contour.
    uncertain_ml[base] = min(uncertain_ml[base], np.median(uncertain_ml[base:][volumes_ml[base:] > 0]))
    contour_ml = float(uncertain_ml[base:].sum())
    carried = state.carried_bases.get(cavity.label)
    if cavity.label in state.corrections.bases or (carried and (not plane or carried.weight >= MIN_CARRIED_WEIGHT)):
        return VolumeUncertainty(volume_ml=volume_ml, contour_ml=contour_ml, slice_volume_ml=volume_ml)

    probabilities = _estimate_base_probabilities(*_compute_slice_volumes_ml(frame, coordinates, cavity, base), base)
    alternatives = tuple(
        BaseAlternative(
            slice_index=slice_indices[min(base, new_base)],
            base_slice=slice_indices[new_base],
            probability=probability,
            volume_ml=float(volumes_ml[new_base:].sum()),
        )
        for new_base, probability in probabilities.items()
        if slice_indices[min(base, new_base)] not in state.missing_slices
    )
    slice_volume_ml = float(volumes_ml[base:].sum()) if plane else volume_ml
    return VolumeUncertainty(
        volume_ml=volume_ml, contour_ml=contour_ml, slice_volume_ml=slice_volume_ml, alternatives=alternatives
    )


def _compute_slice_volumes_ml(
    frame: Frame, coordinates: HeartCoordinateSystem, structure: Structure, base: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return each slice's whole volume and its uncertain volume, from base to apex.

    An unlabeled slice at or above `base` has the volume of the next one. A labeled slice without an uncertain volume,
    which was corrected or interpolated, has the median of the others.
    """
    counts = np.count_nonzero(coordinates.get_slices(frame.labels) == structure.label, axis=(1, 2))
    first_position = int(np.argmax(counts > 0))
    counts[: max(first_position, base)] = counts[max(first_position, base)] or counts[first_position]
    row = get_medial_state(frame).uncertain_volumes_ml[SHORT_AXIS_MEASURED_STRUCTURES.index(structure)]
    uncertain_ml = row[coordinates.slice_indices].astype(float)
    is_labeled = (counts > 0) & (np.arange(len(counts)) >= base)
    if (known_ml := uncertain_ml[is_labeled & (uncertain_ml > 0)]).size:
        uncertain_ml[is_labeled & (uncertain_ml == 0)] = np.median(known_ml)
    return counts * coordinates.grid.voxel_volume_ml, uncertain_ml


def _estimate_base_probabilities(volumes_ml: np.ndarray, uncertain_ml: np.ndarray, base: int) -> dict[int, float]:
    """Return the probability that a cavity starts one slice before or after `base`, by that slice's position."""
    probabilities = {}
    if base > 0 and volumes_ml[base]:
        probabilities[base - 1] = uncertain_ml[base - 1] / volumes_ml[base]
    inner_positions = base + 1 + np.flatnonzero(volumes_ml[base + 1 :])
    if len(inner_positions) >= MIN_REMAINING_SLICE_COUNT and volumes_ml[base]:
        # A contour's own uncertainty is about that in the next slices.
        contour_ml = uncertain_ml[inner_positions[:MIN_REMAINING_SLICE_COUNT]].mean()
        probabilities[base + 1] = (uncertain_ml[base] - contour_ml) / volumes_ml[base]
    return {
        position: float(np.clip(value, 0, MAX_ALTERNATIVE_PROBABILITY)) for position, value in probabilities.items()
    }
