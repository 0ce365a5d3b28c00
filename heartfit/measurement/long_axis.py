"""Atrial volumes, annular excursions and longitudinal strain, from the long-axis views alone.

The atria follow the area-length method, and strain follows the lengths of both sides of the wall, as in Bai et al.,
Nature Medicine 26:1654, 2020. The 3-chamber view is not measured: on one side it shows the outflow tract.
"""

from collections.abc import Iterator

import numpy as np
from scipy import ndimage

from heartfit.geometry.arrays import normalize_vectors
from heartfit.measurement.definitions import build_measurement
from heartfit.measurement.phases import MIN_EJECTION_FRACTION, find_cycle_defect
from heartfit.myocardium.long_axis.contours import trace_wall_contours
from heartfit.myocardium.long_axis.hinges import CHAMBERS_BY_VALVE
from heartfit.result.long_axis import LongAxisView, Valve, ViewType
from heartfit.result.measurement import Measurement
from heartfit.result.metadata import ModelRole
from heartfit.result.result import Result
from heartfit.structures import LV

# With fewer frames, a view can miss the extremes of the cycle.
MIN_FRAME_COUNT = 10
# An atrium's labels are unreliable if a frame's area is this far from its neighbors' mean, relative to the largest.
MAX_AREA_DEVIATION = 0.15
CHORD_HALF_WIDTH_PIXELS = 1.5
VIEW_TYPES_BY_VALVE = {
    Valve.MITRAL: (ViewType.TWO_CHAMBER, ViewType.FOUR_CHAMBER),
    Valve.TRICUSPID: (ViewType.FOUR_CHAMBER,),
}


def measure_long_axis_function(result: Result) -> Iterator[Measurement]:
    """Yield the values that the result's views determine. `describe_long_axis` explains the absent ones."""
    for valve, (_, atrium) in CHAMBERS_BY_VALVE.items():
        if (volumes_ml := compute_atrial_volumes_ml(result, valve)) is not None:
            yield build_measurement(f"{atrium.key}_vmax", volumes_ml.max())
            yield build_measurement(f"{atrium.key}_vmin", volumes_ml.min())
            yield build_measurement(f"{atrium.key}_emptying_fraction", 100 * (1 - volumes_ml.min() / volumes_ml.max()))
    if views := _select_views(result, Valve.MITRAL):
        yield build_measurement("mapse", np.mean([_measure_excursions_mm(view, Valve.MITRAL) for view in views]))
    for view in _select_views(result, Valve.TRICUSPID):
        yield build_measurement("tapse", _measure_excursions_mm(view, Valve.TRICUSPID)[-1])
    if (strains := compute_longitudinal_strains(result)) is not None:
        yield build_measurement("lv_global_longitudinal_strain", strains.min())


def measure_strain_curve(result: Result) -> Iterator[Measurement]:
    """Yield the longitudinal strain at each frame of the stack."""
    if (strains := compute_longitudinal_strains(result)) is not None:
        view = _find_reference_view(_select_views(result, Valve.MITRAL))
        for frame in result.frames:
            yield build_measurement(
                "lv_longitudinal_strain", float(view.interpolate_at_frame(strains, frame.index)), frame
            )


def compute_longitudinal_strains(result: Result) -> np.ndarray | None:
    """Return the strain in % at even phases of one cycle, relative to the phase of greatest length.

    It is the mean over the 2- and 4-chamber views, of which one is enough. Returns None if there is neither.
    """
    views = _select_views(result, Valve.MITRAL)
    if not views:
        return None
    lengths_mm = _resample_cycles([_measure_wall_lengths_mm(view) for view in views])
    reference_index = lengths_mm.mean(axis=0).argmax()
    return 100 * (lengths_mm / lengths_mm[:, [reference_index]] - 1).mean(axis=0)


def compute_atrial_volumes_ml(result: Result, valve: Valve) -> np.ndarray | None:
    """Return the volume of the atrium behind `valve` at even phases of one cycle: 8 A1 A2 / (3 pi L).

    The left atrium needs the 2- and the 4-chamber view, and the right one uses the 4-chamber view twice. Returns None
    if a view is missing, or does not show the whole atrium reliably in every frame.
    """
    views = _select_views(result, valve)
    dimensions = [values for view in views if (values := _measure_atrium(view, valve)) is not None]
    if len(dimensions) < len(VIEW_TYPES_BY_VALVE[valve]):
        return None
    areas_mm2, lengths_mm = (_resample_cycles(curves) for curves in map(list, zip(*dimensions, strict=True)))
    return 8 * areas_mm2[0] * areas_mm2[-1] / (3 * np.pi * lengths_mm.mean(axis=0)) / 1000


def describe_long_axis(result: Result) -> Iterator[str]:
    """Yield the notes on the long-axis values: their source, and why some are absent."""
    if views := result.long_axis_views:
        yield f"Long-axis views used: {', '.join(view.view_type.display_name for view in views)}."
    if _select_views(result, Valve.MITRAL):
        yield "Atrial volumes are by area and length, without veins and appendage: left biplane, right single-plane."
    yield from describe_withheld_long_axis_values(result)


def describe_withheld_long_axis_values(result: Result) -> Iterator[str]:
    """Yield the notes that name an absent long-axis value and its cause."""
    cine_count = len(result.scan.long_axis_cines) if result.scan else 0
    if not result.long_axis_views:
        if cine_count:
            yield f"Long-axis values are not measured: none of {cine_count} long-axis cines is a usable LV view."
        elif ModelRole.LONG_AXIS in result.models:
            yield "Long-axis values are not measured: the views were deleted from the result. Its valve planes remain."
        return
    if not _select_views(result, Valve.MITRAL):
        yield (
            "Atrial volumes, MAPSE, TAPSE and longitudinal strain are not measured: they need a 2- or 4-chamber view "
            f"of the whole cycle, with at least {MIN_FRAME_COUNT} frames."
        )
        return
    if not _select_views(result, Valve.TRICUSPID):
        yield "Not measured: TAPSE; it needs tricuspid hinges in a 4-chamber view, found or placed at ED and ES."
    for valve, (_, atrium) in CHAMBERS_BY_VALVE.items():
        if compute_atrial_volumes_ml(result, valve) is None:
            names = " and the ".join(view_type.display_name for view_type in VIEW_TYPES_BY_VALVE[valve])
            yield f"Not measured: {atrium.name}; it must be found whole in every frame of the {names}."


def _select_views(result: Result, valve: Valve) -> list[LongAxisView]:
    # A view's phases are checked against the stack's, and so are unknown if those are.
    if not result.long_axis_views or find_cycle_defect(result):
        return []
    return [
        view
        for view in result.long_axis_views
        if view.view_type in VIEW_TYPES_BY_VALVE[valve]
        and _has_valve_motion(view, valve)
        and len(view.labels) >= MIN_FRAME_COUNT
        and _is_contracting(view)
    ]


def _is_contracting(view: LongAxisView) -> bool:
    areas = np.count_nonzero(view.labels == LV.label, axis=(1, 2))
    return bool(np.ptp(areas) > MIN_EJECTION_FRACTION * areas.max())


def _has_valve_motion(view: LongAxisView, valve: Valve) -> bool:
    """Tracking from a single frame underestimates the motion of a valve that was not detected."""
    return valve in view.detected_hinges or sum(correction.valve is valve for correction in view.user_hinges) > 1


def _find_reference_view(views: list[LongAxisView]) -> LongAxisView:
    """Return the view at whose frames `_resample_cycles` samples."""
    return max(views, key=lambda view: len(view.labels))


def _resample_cycles(curves: list[np.ndarray]) -> np.ndarray:
    """Interpolate periodic curves to the frame count of the longest, and return them as (curves, frames)."""
    phases = np.linspace(0, 1, max(map(len, curves)), endpoint=False)
    return np.array([np.interp(phases, np.arange(len(curve)) / len(curve), curve, period=1) for curve in curves])


def _measure_wall_lengths_mm(view: LongAxisView) -> np.ndarray:
    """Return the (F,) mean length of endocardium and epicardium, from hinge to hinge."""
    contours = trace_wall_contours(view)
    hinges = view.hinges[Valve.MITRAL]
    paths = [
        np.concatenate([hinges[:, :1], points, hinges[:, 1:]], axis=1)
        for points in (contours.endocardium, contours.epicardium)
    ]
    return np.linalg.norm(np.diff(paths, axis=2), axis=-1).sum(axis=2).mean(axis=0)


def _measure_excursions_mm(view: LongAxisView, valve: Valve) -> np.ndarray:
    """Return the (2,) distance between each hinge's positions in the frames of the valve's highest and lowest level."""
    hinges = view.hinges[valve]
    levels = view.to_pixels(hinges.mean(axis=1))[:, 0]
    return np.linalg.norm(hinges[levels.argmax()] - hinges[levels.argmin()], axis=1)


def _measure_atrium(view: LongAxisView, valve: Valve) -> tuple[np.ndarray, np.ndarray] | None:
    """Return the (F,) areas in mm2, and the lengths in mm from the valve's center through the centroid."""
    _, atrium = CHAMBERS_BY_VALVE[valve]
    masks = view.labels == atrium.label
    areas = masks.sum(axis=(1, 2))
    deviations = np.abs(areas - (np.roll(areas, 1) + np.roll(areas, -1)) / 2)
    is_interior = ndimage.binary_erosion(view.images[0] > 0)
    if not areas.all() or deviations.max() > MAX_AREA_DEVIATION * areas.max() or masks[:, ~is_interior].any():
        return None
    lengths = []
    for mask, valve_center in zip(masks, view.to_pixels(view.hinges[valve]).mean(axis=1), strict=True):
        offsets = np.argwhere(mask) - valve_center
        row, column = normalize_vectors(offsets.mean(axis=0))
        is_on_chord = np.abs(offsets @ [-column, row]) < CHORD_HALF_WIDTH_PIXELS
        lengths.append((offsets[is_on_chord] @ [row, column]).max(initial=0) + 0.5)
    return areas * view.pixel_mm**2, np.array(lengths) * view.pixel_mm
