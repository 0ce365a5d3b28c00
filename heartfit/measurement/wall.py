"""Thickness, thickening and motion of the LV wall, per skeleton point and per AHA segment.

The segments are those of Cerqueira et al., Circulation 105:539, 2002. They are assigned in heart coordinates, so
mirroring a heart does not change them.
"""

from dataclasses import dataclass, replace
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from heartfit.geometry.arrays import dot, normalize_vectors
from heartfit.geometry.grid import Grid
from heartfit.geometry.heart_coordinates import HeartCoordinateSystem
from heartfit.geometry.mesh import Mesh, find_unique_edges
from heartfit.measurement.phases import find_chamber_phases, find_ed_and_es
from heartfit.measurement.volumes import is_measurable
from heartfit.myocardium.cmrep.skeleton import LV_SHEET, RV_SHEET, SEPTAL_SHEET
from heartfit.myocardium.long_axis.apex import measure_apical_thickness_mm
from heartfit.result.basal_fractions import select_active_planes
from heartfit.result.fit_state import MedialFitState, MedialParameters
from heartfit.result.frame import Frame
from heartfit.result.result import Result
from heartfit.result.valve_plane import PlaneSource
from heartfit.structures import LV, LV_WALL


class SegmentRing(NamedTuple):
    """One third of the LV's length.

    Attributes:
        first_segment: The number of its anterior segment.
        segment_count: The number of its segments.
        start_degrees: Where the anterior segment begins, from the anterior insertion toward the septum.
    """

    first_segment: int
    segment_count: int
    start_degrees: float


class SegmentQuantity(NamedTuple):
    """A quantity that is measured in each segment."""

    key: str
    name: str
    unit: str


RINGS = (SegmentRing(1, 6, -60.0), SegmentRing(7, 6, -60.0), SegmentRing(13, 4, -75.0))  # From base to apex.
_SECTOR_NAMES = ("anterior", "anteroseptal", "inferoseptal", "inferior", "inferolateral", "anterolateral")
SEGMENT_NAMES = (
    *(f"{ring} {sector}" for ring in ("basal", "mid") for sector in _SECTOR_NAMES),
    *(f"apical {sector}" for sector in ("anterior", "septal", "inferior", "lateral")),
)
THICKNESS = SegmentQuantity("thickness", "wall thickness", "mm")
THICKENING = SegmentQuantity("thickening", "systolic thickening", "%")
MOTION = SegmentQuantity("motion", "wall motion", "mm")

# The maximum thickness excludes points within these distances of the RV insertions and of the base, and the
# apical cap: the points whose normal is within 45 degrees of the long axis.
SEAM_MARGIN_MM = 5.0
RIM_MARGIN_MM = 5.0
CAP_COSINE = np.cos(np.radians(45))
# The whole-heart methods can label a papillary muscle that lies against the free wall as wall. The septum has none,
# so the free wall is not measured where it exceeds the septum's largest thickness by more than this.
MAX_FREE_WALL_EXCESS_MM = 1.5


@dataclass(frozen=True, eq=False)
class Caliper:
    """The maximum wall thickness, as a line in the nearest short-axis slice.

    Attributes:
        thickness_mm: The thickness, which is measured in 3D.
        slice_index: The slice's index in the grid; None for a whole heart, whose grid has no short-axis slices.
        endpoints: (2, 3) LPS positions in that slice, where the image shows the wall.
    """

    thickness_mm: float
    slice_index: int | None
    endpoints: np.ndarray


@dataclass(frozen=True, eq=False)
class WallGeometry:
    """The LV wall at each of the skeleton's N points.

    Attributes:
        endocardium: (N, 3) LPS positions on the inner surface.
        normals: (N, 3) outward unit normals in LPS.
        thickness_mm: (N,) thickness; NaN in segment 0.
        areas_mm2: (N,) area of the LV sheets that each point represents.
        segments: (N,) AHA segment from 1 to 16, or 0 for a point without a measured thickness.
        caliper: None if no point qualifies for the maximum thickness, or there are `papillary_segments`.
        papillary_segments: The segments without values, since their label may include a papillary muscle.
    """

    endocardium: np.ndarray
    normals: np.ndarray
    thickness_mm: np.ndarray
    areas_mm2: np.ndarray
    segments: np.ndarray
    caliper: Caliper | None
    papillary_segments: tuple[int, ...] = ()

    @property
    def mean_thickness_mm(self) -> float:
        """The area-weighted mean over all segments."""
        is_measured = self.segments > 0
        return float(np.average(self.thickness_mm[is_measured], weights=self.areas_mm2[is_measured]))

    def average_by_segment(self, values: np.ndarray) -> np.ndarray:
        """Return the (16,) area-weighted means of per-point `values`; NaN for a segment without a finite value."""
        is_finite = np.isfinite(values) & ~np.isin(self.segments, self.papillary_segments)
        segments = self.segments[is_finite]
        bin_count = len(SEGMENT_NAMES) + 1
        totals = np.bincount(segments, (values * self.areas_mm2)[is_finite], bin_count)[1:]
        areas = np.bincount(segments, self.areas_mm2[is_finite], bin_count)[1:]
        return totals / np.where(areas > 0, areas, np.nan)


@dataclass(frozen=True, eq=False)
class SegmentMap:
    """One quantity in all segments.

    Attributes:
        quantity: What was measured.
        values: (16,) values; NaN where there is none.
        frame: The frame that it was measured in; None for a quantity that compares ED and ES.
        phase_name: That frame's key in `get_named_phases`.
        apex_value: That of segment 17, which only long-axis views show.
    """

    quantity: SegmentQuantity
    values: np.ndarray
    frame: Frame | None = None
    phase_name: str | None = None
    apex_value: float = np.nan


def get_named_phases(result: Result) -> dict[str, Frame]:
    """Return end diastole and end systole, or the only frame, by the name that the report gives the phase.

    A phase that the cine does not determine is replaced by the nearest measured frame, under another name.
    """
    if not result.phases:
        return {"the scanned phase": result.frames[0]}
    diastole, systole = find_ed_and_es(result)
    return {
        "end diastole" if diastole else "the largest measured volume": diastole or result.phases[0],
        "end systole" if systole else "the smallest measured volume": systole or result.phases[1],
    }


def get_heart_coordinates(frame: Frame, grid: Grid) -> HeartCoordinateSystem | None:
    """Return the frame's heart coordinates on `grid`, or None unless its medial model was fitted on that grid."""
    parameters = _get_medial_parameters(frame, grid)
    return parameters.build_coordinate_system(grid) if parameters else None


def get_resliced_frame(frame: Frame) -> tuple[Frame, Grid] | None:
    """Return a whole-heart frame with the short-axis labels on which its wall was fitted, and their grid.

    Returns None if the frame has no such fit.
    """
    wall_fit = frame.whole_heart_state.wall
    if wall_fit is None or frame.medial is None:
        return None
    return replace(frame, labels=wall_fit.labels), wall_fit.grid


def measure_wall(result: Result, frame: Frame) -> WallGeometry | None:
    """Return `compute_wall_geometry` of one of the result's frames, or None if its LV wall is withheld."""
    return compute_wall_geometry(frame, result.grid) if is_measurable(result, frame, LV_WALL) else None


@lru_cache(8)  # The table, the bullseyes and the slice images all need ED and ES.
def compute_wall_geometry(frame: Frame, grid: Grid) -> WallGeometry | None:
    """Measure the LV wall of a frame on `grid`. Returns None unless it has an LV cavity and a current skeleton."""
    if parameters := _get_medial_parameters(frame, grid):
        return _build_wall_geometry(frame, grid, parameters)
    resliced = get_resliced_frame(frame)
    wall = compute_wall_geometry(*resliced) if resliced else None
    if wall and wall.caliper:
        return replace(wall, caliper=replace(wall.caliper, slice_index=None))
    return wall


def compute_segment_maps(result: Result) -> list[SegmentMap]:
    """Return the thickness at each named phase, then thickening and motion if ED and ES both have a current wall."""
    maps = []
    for phase_name, frame in get_named_phases(result).items():
        if wall := measure_wall(result, frame):
            apex_mm = measure_apical_thickness_mm(result.long_axis_views, frame.index)
            maps.append(SegmentMap(THICKNESS, wall.average_by_segment(wall.thickness_mm), frame, phase_name, apex_mm))
    if walls := _compute_phase_walls(result):
        diastole, systole = walls
        maps.append(SegmentMap(THICKENING, _compute_thickening_percent(maps[0].values, maps[1].values)))
        maps.append(SegmentMap(MOTION, diastole.average_by_segment(_compute_motion_mm(diastole, systole))))
    return maps


def compute_point_arrays(result: Result) -> dict[int, dict[str, np.ndarray]]:
    """Return the point data of the skeletons at the named phases, by frame index.

    Each has `segment` and, if ED and ES both have a current wall, `thickening` in % and `motion` in mm.
    """
    cycle_arrays = {}
    if walls := _compute_phase_walls(result):
        diastole, systole = walls
        cycle_arrays = {
            "thickening": _compute_thickening_percent(diastole.thickness_mm, systole.thickness_mm).astype(np.float32),
            "motion": _compute_motion_mm(diastole, systole).astype(np.float32),
        }
    return {
        frame.index: {"segment": wall.segments.astype(np.uint8), **cycle_arrays}
        for frame in get_named_phases(result).values()
        if (wall := measure_wall(result, frame))
    }


def _get_medial_parameters(frame: Frame, grid: Grid) -> MedialParameters | None:
    """Return a short-axis frame's parameters, or a whole heart's if `grid` is that of `get_resliced_frame`."""
    if isinstance(frame.state, MedialFitState):
        return frame.state.parameters
    wall_fit = frame.whole_heart_state.wall
    return wall_fit.parameters if wall_fit and wall_fit.grid is grid else None


def _build_wall_geometry(frame: Frame, grid: Grid, parameters: MedialParameters) -> WallGeometry | None:
    medial = frame.medial
    if medial is None or frame.outdated or not frame.voxel_counts[LV.label]:
        return None
    coordinates = parameters.build_coordinate_system(grid)
    points = coordinates.to_local(medial.mesh.points)
    triangles = medial.mesh.triangles
    lv_mesh = Mesh(points, triangles[(medial.sheet[triangles] != RV_SHEET).all(axis=1)])
    areas = lv_mesh.compute_vertex_areas()
    base_z, apex_z = find_cavity_extent(frame, coordinates)
    ring_indices = np.where(areas > 0, np.floor(len(RINGS) * (points[:, 2] - base_z) / (apex_z - base_z)), -1)
    edges, _, triangle_counts = find_unique_edges(triangles)
    seam_indices = np.unique(edges[triangle_counts == 3])
    segments = np.where(np.isfinite(medial.thickness), _assign_segments(points, ring_indices, seam_indices), 0)
    if not segments.any():
        return None

    normals = _orient_outward(lv_mesh, np.average(points, axis=0, weights=areas)).compute_vertex_normals()
    thickness = np.where(segments > 0, medial.thickness, np.nan)
    is_candidate = (segments > 0) & (points[:, 2] >= base_z + RIM_MARGIN_MM) & (np.abs(normals[:, 2]) < CAP_COSINE)
    squared_seam_distances = sum((values[is_candidate, None] - values[seam_indices]) ** 2 for values in points.T)
    is_candidate[is_candidate] = np.min(squared_seam_distances, axis=1) > SEAM_MARGIN_MM**2
    # Labels that were made elsewhere have no atlas match, and are measured as they are.
    is_automatic_whole_heart = frame.whole_heart_state.match is not None
    is_papillary = is_automatic_whole_heart & _find_thick_free_wall(thickness, medial.sheet, is_candidate)
    caliper = None
    if is_candidate.any() and not is_papillary.any():
        index = np.where(is_candidate, thickness, 0).argmax()
        caliper = _build_caliper(
            points[index], normals[index], float(thickness[index]), coordinates, parameters.slice_shifts_mm
        )
    world_normals = normals @ coordinates.axes
    return WallGeometry(
        endocardium=medial.mesh.points - thickness[:, None] / 2 * world_normals,
        normals=world_normals,
        thickness_mm=thickness,
        areas_mm2=areas,
        segments=segments,
        caliper=caliper,
        papillary_segments=tuple(np.unique(segments[is_papillary]).tolist()),
    )


def _find_thick_free_wall(thickness_mm: np.ndarray, sheets: np.ndarray, is_candidate: np.ndarray) -> np.ndarray:
    """Return the (N,) candidates of the free wall that are thicker than all those of the septum, beyond a tolerance."""
    septal_mm = thickness_mm[is_candidate & (sheets == SEPTAL_SHEET)]
    limit_mm = septal_mm.max() + MAX_FREE_WALL_EXCESS_MM if septal_mm.size else np.inf
    return is_candidate & (sheets == LV_SHEET) & (thickness_mm > limit_mm)


def find_cavity_extent(frame: Frame, coordinates: HeartCoordinateSystem) -> tuple[float, float]:
    """Return z at the basal and apical faces of the slices that contain LV cavity, or at its valve plane."""
    positions = coordinates.slice_positions_mm[(coordinates.get_slices(frame.labels) == LV.label).any(axis=(1, 2))]
    half_spacing = coordinates.slice_spacing_mm / 2
    plane = select_active_planes(frame, coordinates.grid).get(LV.label)
    base_z = coordinates.to_local(plane.point)[2] if plane else positions[0] - half_spacing
    if plane and plane.source is PlaneSource.LONG_AXIS:
        # The surface ends at the apex that the same views show.
        return base_z, coordinates.to_local(frame.surfaces[LV.key].points)[:, 2].max()
    return base_z, positions[-1] + half_spacing


def _assign_segments(points: np.ndarray, ring_indices: np.ndarray, seam_indices: np.ndarray) -> np.ndarray:
    """Return each point's segment number: 0 outside the rings, and everywhere if there is no anterior insertion."""
    degrees = np.full(len(points), np.nan)
    for ring_index in range(len(RINGS)):
        in_ring = ring_indices == ring_index
        x, y = (points[in_ring, :2] - _fit_ring_center(points[in_ring])).T
        degrees[in_ring] = np.degrees(np.arctan2(y, x))
    # The apical ring is excluded, because the two insertions converge there.
    seam_degrees = degrees[seam_indices]
    insertion_degrees = seam_degrees[(ring_indices[seam_indices] < len(RINGS) - 1) & (seam_degrees > 0)]
    segments = np.zeros(len(points), int)
    if insertion_degrees.size:
        for ring_index, ring in enumerate(RINGS):
            in_ring = ring_indices == ring_index
            offsets = insertion_degrees.mean() - degrees[in_ring] - ring.start_degrees
            segments[in_ring] = ring.first_segment + offsets // (360 / ring.segment_count) % ring.segment_count
    return segments


def _fit_ring_center(points: np.ndarray) -> np.ndarray:
    """Return (x, y) of a least-squares circle whose radius varies with z. A partial ring would bias the centroid."""
    design_matrix = np.column_stack([2 * points[:, :2], points[:, 2], np.ones(len(points))])
    coefficients, *_ = np.linalg.lstsq(design_matrix, dot(points[:, :2], points[:, :2]), rcond=None)
    return coefficients[:2]


def _orient_outward(mesh: Mesh, interior_point: np.ndarray) -> Mesh:
    """Reverse the winding of the triangles that face `interior_point`."""
    faces_inward = dot(mesh.compute_area_vectors(), mesh.points[mesh.triangles[:, 0]] - interior_point) < 0
    return Mesh(mesh.points, np.where(faces_inward[:, None], mesh.triangles[:, [0, 2, 1]], mesh.triangles))


def _build_caliper(
    point: np.ndarray,
    normal: np.ndarray,
    thickness_mm: float,
    coordinates: HeartCoordinateSystem,
    slice_shifts_mm: np.ndarray,
) -> Caliper:
    """Project a skeleton point, given in heart coordinates, along the wall into the nearest slice."""
    nearest = np.abs(coordinates.slice_positions_mm - point[2]).argmin()
    slice_index = int(coordinates.slice_indices[nearest])
    slice_z = coordinates.slice_positions_mm[nearest]
    in_plane_length = np.linalg.norm(normal[:2])
    direction = normal[:2] / in_plane_length
    # A sloping wall crosses that slice further in or out than the point.
    slope_offset = direction * normal[2] * (point[2] - slice_z) / in_plane_length
    midpoint = point[:2] + slice_shifts_mm[slice_index] + slope_offset
    endpoints = midpoint + np.outer([-thickness_mm / 2, thickness_mm / 2], direction)
    return Caliper(thickness_mm, slice_index, coordinates.to_world(np.column_stack([endpoints, [slice_z, slice_z]])))


def _compute_phase_walls(result: Result) -> tuple[WallGeometry, WallGeometry] | None:
    """Return the walls at ED and ES, or None unless there are both."""
    if not result.phases or find_chamber_phases(result, LV).withheld_reason:
        return None
    diastole, systole = (measure_wall(result, frame) for frame in get_named_phases(result).values())
    return (diastole, systole) if diastole and systole else None


def _compute_thickening_percent(diastolic_mm: np.ndarray, systolic_mm: np.ndarray) -> np.ndarray:
    return 100 * (systolic_mm / diastolic_mm - 1)


def _compute_motion_mm(diastole: WallGeometry, systole: WallGeometry) -> np.ndarray:
    """Return the inward displacement along the mean normal, since points also slide along the wall between fits."""
    return dot(diastole.endocardium - systole.endocardium, normalize_vectors(diastole.normals + systole.normals))
