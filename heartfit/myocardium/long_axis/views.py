"""Turns a study's long-axis cines into labeled, aligned views, and leaves out those that do not fit the stack."""

import logging
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from heartfit.diagnostics import QualityWarning, WarningCode
from heartfit.geometry.heart_coordinates import HeartCoordinateSystem
from heartfit.image.scan import Scan
from heartfit.myocardium.long_axis.alignment import align_view, reconcile_views
from heartfit.myocardium.long_axis.hinges import CHAMBERS_BY_VALVE, detect_hinges, divide_chambers
from heartfit.myocardium.long_axis.labeling import LabeledCine, label_cine, load_long_axis_model
from heartfit.myocardium.long_axis.recognition import LvAxis, ViewGeometry, classify_view, locate_view
from heartfit.parallel import map_in_threads
from heartfit.result.frame import Frame
from heartfit.result.long_axis import LongAxisView, Valve, ViewType
from heartfit.structures import AORTA, LV

logger = logging.getLogger(__name__)

MIN_OVERLAP = 0.75
MAX_TRANSLATION_MM = 15.0
# The LV's area in a view must follow its volume in the stack, if there are enough frames and that volume changes.
MIN_PHASE_CORRELATION = 0.5
MIN_PHASE_FRAME_COUNT = 4
MIN_VOLUME_CHANGE = 0.25
# With three views, one whose mitral valve is farther than this from the median level is wrong.
MAX_VALVE_LEVEL_DEVIATION_MM = 9.0
# The depth of the zone that the network assigns neither to the LV nor to its atrium. At a distinct valve it is 5 mm.
MAX_MITRAL_AMBIGUITY_MM = 7.0
# Of two cines of one view, the later is used unless it is this much farther from the LV's axis.
AXIS_DISTANCE_TOLERANCE_MM = 5.0


def build_views(
    scan: Scan, frames: Sequence[Frame], coordinate_system: HeartCoordinateSystem
) -> tuple[tuple[LongAxisView, ...], list[QualityWarning]]:
    """Recognize, label and align the long-axis cines of a scan.

    Args:
        scan: A short-axis cine with its `long_axis_cines`.
        frames: Some of its fitted frames, spread over the cycle.
        coordinate_system: Their heart coordinates.

    Returns:
        At most one view of each type, in the order of `ViewType`, and a warning for each type that was left out
        or whose mitral valve is indistinct.
    """
    largest_frame = max(frames, key=lambda frame: frame.voxel_counts[LV.label])
    lv_axis = LvAxis.from_labels(largest_frame.labels, coordinate_system)
    views: dict[ViewType, LongAxisView] = {}
    causes: dict[ViewType, str] = {}
    weights = load_long_axis_model().view_weights
    ambiguities_mm: dict[ViewType, float] = {}

    def label_candidate(candidate: tuple[Scan, ViewGeometry]) -> tuple[ViewGeometry, LabeledCine, LongAxisView]:
        cine, geometry = candidate
        labeled = label_cine(cine, geometry, lv_axis.length_mm, weights)
        return geometry, labeled, _build_view(labeled, geometry, _compute_frame_positions(scan, cine))

    for geometry, labeled, view in map_in_threads(label_candidate, _list_candidates(scan.long_axis_cines, lv_axis)):
        if view.view_type in views:
            continue
        alignment = align_view(view, frames, coordinate_system)
        view = replace(view, translation_mm=alignment.translation_mm)
        logger.info(
            "The cine at %.0f degrees is a %s: overlap %.2f after a translation of %.1f mm",
            geometry.angle_degrees,
            view.view_type.display_name,
            alignment.overlap,
            np.linalg.norm(alignment.translation_mm),
        )
        if cause := _find_defect(view, alignment.overlap, frames):
            causes.setdefault(view.view_type, cause)
        else:
            views[view.view_type] = view
            ambiguities_mm[view.view_type] = _compute_mitral_ambiguity_mm(labeled, view)
    if outlier := _find_valve_level_outlier(list(views.values()), lv_axis.direction):
        causes[outlier.view_type] = "its mitral valve is not at the level that the other views show"
        del views[outlier.view_type]
    warnings = [
        QualityWarning(WarningCode.LONG_AXIS_VIEW_LEFT_OUT, f"The {view_type.display_name} was left out: {cause}.")
        for view_type, cause in sorted(causes.items())
        if view_type not in views
    ]
    warnings += [
        QualityWarning(
            WarningCode.INDISTINCT_VALVE,
            f"The mitral valve is indistinct in the {view_type.display_name}. Check the hinges in every view: "
            "an error of 5 mm changes the LV's volumes by about 8 mL.",
            LV.label,
        )
        for view_type in sorted(views)
        if ambiguities_mm[view_type] > MAX_MITRAL_AMBIGUITY_MM
    ]
    return tuple(reconcile_views([views[view_type] for view_type in sorted(views)], lv_axis.direction)), warnings


def _list_candidates(cines: Sequence[Scan], lv_axis: LvAxis) -> list[tuple[Scan, ViewGeometry]]:
    """Return the cines through the LV's axis, the preferred ones first. A view is repeated if it was poor."""
    candidates = [(cine, geometry) for cine in reversed(cines) if (geometry := locate_view(cine.grid, lv_axis))]
    return sorted(candidates, key=lambda candidate: candidate[1].axis_distance_mm // AXIS_DISTANCE_TOLERANCE_MM)


def _compute_frame_positions(scan: Scan, cine: Scan) -> np.ndarray:
    """Match frames by their fraction of the cycle or, if the stack covers only part of it, by trigger time."""
    frame_count = len(cine.voxels)
    if scan.cycle_defect and scan.frame_times_ms and cine.frame_times_ms:
        return np.interp(scan.frame_times_ms, cine.frame_times_ms, np.arange(frame_count))
    return np.arange(len(scan.voxels)) * frame_count / len(scan.voxels)


def _build_view(labeled: LabeledCine, geometry: ViewGeometry, frame_positions: np.ndarray) -> LongAxisView:
    """Return a view without translation, with the hinges of the valves that were found."""
    labels = labeled.labels
    pixels_by_valve = {
        valve: pixels
        for valve, (ventricle, atrium) in CHAMBERS_BY_VALVE.items()
        if (pixels := detect_hinges(labels, ventricle.label, atrium.label)) is not None
    }
    has_aortic_valve = (labels == AORTA.label).any(axis=(1, 2)).mean() > 0.5
    view_type = classify_view(geometry.angle_degrees, has_aortic_valve, Valve.TRICUSPID in pixels_by_valve)
    hinges: dict[str, np.ndarray] = {}
    for valve, pixels in pixels_by_valve.items():
        if valve is Valve.MITRAL or view_type is ViewType.FOUR_CHAMBER:
            hinges[valve] = labeled.grid.origin + pixels @ labeled.grid.steps[1:]
            labels = divide_chambers(labels, valve, pixels)
    return LongAxisView(
        view_type=view_type,
        grid=labeled.grid,
        images=labeled.images,
        labels=labels,
        hinges=hinges,
        detected_hinges=hinges,
        translation_mm=np.zeros(3),
        frame_positions=frame_positions,
    )


def _compute_mitral_ambiguity_mm(labeled: LabeledCine, view: LongAxisView) -> float:
    """Return the area between the LV and its atrium that the network cannot assign, over the valve's width."""
    widths_mm = np.linalg.norm(np.diff(view.hinges[Valve.MITRAL], axis=1)[:, 0], axis=1)
    ambiguity_mm = float(np.median(labeled.mitral_ambiguities * view.pixel_mm**2 / widths_mm))
    logger.info("The mitral valve's ambiguity in the %s is %.1f mm", view.view_type.display_name, ambiguity_mm)
    return ambiguity_mm


def _find_defect(view: LongAxisView, overlap: float, frames: Sequence[Frame]) -> str | None:
    """Return why a view cannot be used, as a clause for the user; None if it can."""
    areas = (view.labels == LV.label).sum(axis=(1, 2))
    if overlap < MIN_OVERLAP or not areas.all():
        return "its LV does not match that of the short-axis stack"
    if np.linalg.norm(view.translation_mm) > MAX_TRANSLATION_MM:
        return f"it is shifted against the short-axis stack by more than {MAX_TRANSLATION_MM:.0f} mm"
    if Valve.MITRAL not in view.hinges:
        return "the mitral valve was not found in it"
    volumes = np.array([frame.voxel_counts[LV.label] for frame in frames])
    if len(frames) >= MIN_PHASE_FRAME_COUNT and np.ptp(volumes) > MIN_VOLUME_CHANGE * volumes.max():
        matched_areas = np.array([view.interpolate_at_frame(areas, frame.index) for frame in frames])
        if not np.ptp(matched_areas) or np.corrcoef(matched_areas, volumes)[0, 1] < MIN_PHASE_CORRELATION:
            return "its LV does not contract in phase with that of the short-axis stack"
    return None


def _find_valve_level_outlier(views: Sequence[LongAxisView], axis: np.ndarray) -> LongAxisView | None:
    if len(views) < len(ViewType):
        return None
    levels_mm = np.array([(view.hinges[Valve.MITRAL].mean(axis=(0, 1)) + view.translation_mm) @ axis for view in views])
    deviations_mm = np.abs(levels_mm - np.median(levels_mm))
    return views[deviations_mm.argmax()] if deviations_mm.max() > MAX_VALVE_LEVEL_DEVIATION_MM else None
