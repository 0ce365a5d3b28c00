"""Converts labeled long-axis views to evidence for the medial model of one frame."""

from collections.abc import Sequence
from functools import cache

import numpy as np
from scipy import ndimage

from heartfit.geometry.heart_coordinates import HeartCoordinateSystem, SamplingGrid2D
from heartfit.myocardium.cmrep.skeleton import SHELLS
from heartfit.myocardium.fitting.outlines import trace_outline
from heartfit.myocardium.fitting.view_evidence import ViewContours, ViewEvidence
from heartfit.myocardium.long_axis.apex import find_apex
from heartfit.myocardium.stored_fit import get_medial_state
from heartfit.result.frame import Frame
from heartfit.result.long_axis import LongAxisView, Valve
from heartfit.result.result import Result
from heartfit.result.valve_plane import PlaneSource
from heartfit.structures import AORTA, LA, LV, LV_WALL, RA, RV

LABELS_BY_SHELL = {LV.label: (LV.label,), RV.label: (RV.label,), LV_WALL.label: (LV.label, LV_WALL.label)}
# (shells, label values)
IS_IN_SHELL = np.array([np.isin(np.arange(256), LABELS_BY_SHELL[shell]) for shell in SHELLS], np.float32)
MASK_SIGMA_PIXELS = 1.0
# A contour is no wall within this distance of a valve or of the scan's edge.
VALVE_MARGIN_PIXELS = 2
POINT_STRIDE = 2


def build_view_evidence(
    views: Sequence[LongAxisView], coordinate_system: HeartCoordinateSystem, frame_index: int
) -> ViewEvidence | None:
    """Collect the views' contours and hinges at the phase of the stack's frame `frame_index`; None without views."""
    if not views:
        return None
    shell_indices, points, directions, lengths_mm = map(
        np.concatenate, zip(*(_trace_view(view, frame_index) for view in views), strict=True)
    )
    points, directions = coordinate_system.to_local(points), directions @ coordinate_system.axes.T
    masks = {label: shell_indices == index for index, label in enumerate(SHELLS)}
    hinges = [view.interpolate_at_frame(view.hinges[Valve.MITRAL], frame_index) + view.translation_mm for view in views]
    inner_apex, outer_apex = coordinate_system.to_local(find_apex(views, frame_index))
    return ViewEvidence(
        {label: ViewContours(points[mask], directions[mask], lengths_mm[mask]) for label, mask in masks.items()},
        mitral_depth_mm=float(coordinate_system.to_local(np.concatenate(hinges))[:, 2].mean()),
        apex_depths_mm={LV.label: inner_apex[2], LV_WALL.label: outer_apex[2]},
    )


def restore_view_evidence(result: Result, frame: Frame) -> ViewEvidence | None:
    """Return the evidence for a refit of `frame`; None unless its LV ends at the plane of the result's views."""
    plane = frame.valve_planes.get(LV.label)
    if not (plane and plane.source is PlaneSource.LONG_AXIS):
        return None
    coordinate_system = get_medial_state(frame).parameters.build_coordinate_system(result.grid)
    return build_view_evidence(result.long_axis_views, coordinate_system, frame.index)


def _trace_view(view: LongAxisView, frame_index: int) -> tuple[np.ndarray, ...]:
    """Return N points' indices into `SHELLS`, (N, 3) aligned LPS positions and normals, and lengths in mm."""
    indices, weights = view.find_frame_weights(frame_index)
    labels = view.labels[indices[weights > 0]]
    row_count, column_count = labels.shape[1:]
    fractions = np.einsum("f,sfrc->src", weights[weights > 0].astype(np.float32), IS_IN_SHELL.take(labels, axis=1))
    fractions = _build_gaussian_matrix(row_count) @ fractions @ _build_gaussian_matrix(column_count).T
    window = SamplingGrid2D((row_count, column_count), 1.0, ((column_count - 1) / 2, (row_count - 1) / 2))
    outline = trace_outline(fractions, window)

    view_frame = view.find_view_frame(frame_index)
    is_open = np.isin(view.labels[view_frame], (LA.label, RA.label, AORTA.label)) | (view.images[view_frame] == 0)
    is_open = ndimage.maximum_filter(is_open, 2 * VALVE_MARGIN_PIXELS + 1, mode="constant", cval=True)
    pixels = outline.points[:, ::-1]
    is_wall = ~is_open[tuple(np.rint(pixels).astype(int).T)]
    if Valve.TRICUSPID not in view.hinges:  # Other views only graze the RV.
        is_wall &= outline.slice_indices != SHELLS.index(RV.label)
    selection = np.flatnonzero(is_wall)[::POINT_STRIDE]
    return (
        outline.slice_indices[selection],
        view.to_world(pixels[selection]) + view.translation_mm,
        outline.directions[selection, ::-1] @ view.grid.steps[1:] / view.pixel_mm,
        np.full(len(selection), POINT_STRIDE * outline.spacing_mm * view.pixel_mm),
    )


@cache
def _build_gaussian_matrix(size: int) -> np.ndarray:
    """Return the (size, size) matrix that smooths a mask's columns. On small images, it is faster than a filter."""
    return ndimage.gaussian_filter1d(np.eye(size, dtype=np.float32), MASK_SIGMA_PIXELS, axis=0)
