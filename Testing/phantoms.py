"""Results with known measurements: the LV is a tube, and the RV a sector of a wider tube beside it.

Angles are in degrees about the LV's axis, from the middle of the septum towards the anterior wall.
"""

import numpy as np

from heartfit.diagnostics import UnmeasuredReason
from heartfit.geometry.grid import Grid
from heartfit.geometry.mesh import Mesh
from heartfit.image.scan import Scan
from heartfit.options import MyocardiumMethod, Pipeline, ThicknessPriorType
from heartfit.result.corrections import Corrections
from heartfit.result.fit_state import MedialFitState, MedialParameters
from heartfit.result.frame import Frame, MedialSurface
from heartfit.result.metadata import ModelIdentity, ModelRole
from heartfit.result.result import Result
from heartfit.structures import LV, LV_WALL, RV, RV_WALL, SHORT_AXIS_STRUCTURES

GRID = Grid((11, 110, 120), np.array([-50.3, -54.4, -10.0]), np.array([[0, 0, 10.0], [0, 1, 0], [1, 0, 0]]))
LENGTH_MM = 90.0
INSERTION_DEGREES = 60
RV_WIDTH_MM = 20.0
MESH_ANGLES = np.arange(-180, 180, 5)
MESH_DEPTHS_MM = np.arange(-3.5, LENGTH_MM - 5, 3)
INTENSITY_BY_LABEL = np.array([20, 200, 180, 0, 0, 70], np.float32)


def build_frame(index=0, radius=25.0, wall=8.0):
    """`radius` is the cavity's, in mm. `wall` is a thickness in mm, or a function of angle and depth that gives it."""
    compute_thickness = wall if callable(wall) else lambda angle, _: np.full(np.shape(angle), wall)
    x, y, z = np.moveaxis(GRID.to_world(np.moveaxis(np.indices(GRID.shape), 0, -1)), -1, 0)
    distance, angle = np.hypot(x, y), np.degrees(np.arctan2(y, x))
    outer_radius = radius + compute_thickness(angle, z)
    is_rv = (distance < outer_radius + RV_WIDTH_MM) & (np.abs(angle) < INSERTION_DEGREES)
    labels = np.select([distance < radius, distance < outer_radius, is_rv], [LV.label, LV_WALL.label, RV.label])
    labels[[0, -1]] = 0

    z, angle = np.meshgrid(MESH_DEPTHS_MM, MESH_ANGLES, indexing="ij")
    thickness = compute_thickness(angle, z)
    midwall_points = _convert_cylindrical_points(radius + thickness / 2, angle, z)
    indices = np.arange(z.size).reshape(z.shape)
    tube_triangles = _triangulate_index_grid(np.column_stack([indices, indices[:, 0]]))
    is_septal = np.abs(MESH_ANGLES) < INSERTION_DEGREES
    rv_radius = radius + thickness[:, is_septal] + RV_WIDTH_MM
    rv_points = _convert_cylindrical_points(rv_radius, angle[:, is_septal], z[:, is_septal])
    seams = indices[:, np.abs(MESH_ANGLES) == INSERTION_DEGREES]
    rv_indices = np.column_stack([seams[:, 0], z.size + np.arange(len(rv_points)).reshape(len(z), -1), seams[:, 1]])
    thickness = np.where(np.abs(angle) == INSERTION_DEGREES, np.nan, thickness)
    medial = MedialSurface(
        Mesh(np.vstack([midwall_points, rv_points]), np.vstack([tube_triangles, _triangulate_index_grid(rv_indices)])),
        np.append(np.abs(angle) < INSERTION_DEGREES, np.full(len(rv_points), 2)).astype(np.uint8),
        np.append(thickness, np.full(len(rv_points), np.nan)).astype(np.float32),
    )
    surfaces = {
        LV.key: Mesh(_convert_cylindrical_points(radius, angle, z), tube_triangles),
        LV_WALL.key: Mesh(midwall_points, tube_triangles),
    }
    unmeasured = {RV_WALL.label: UnmeasuredReason.ASSUMED_THICKNESS}
    return Frame(index, labels.astype(np.uint8), surfaces, _build_state(), medial=medial, unmeasured=unmeasured)


def build_result(*frames, **scan_fields):
    frames = frames or (build_frame(),)
    result = Result(
        grid=GRID,
        frames=frames,
        structures=SHORT_AXIS_STRUCTURES,
        pipeline=Pipeline.MYOCARDIUM,
        method=MyocardiumMethod.NETWORK,
        models={ModelRole.PRIMARY: ModelIdentity("phantom", "0" * 64, "CC0-1.0")},
    )
    voxels = np.array([INTENSITY_BY_LABEL[frame.labels] for frame in frames])
    return result.with_scan(Scan(voxels, GRID, oriented=False, **scan_fields))


def build_cine_result(**scan_fields):
    """Three frames: an intermediate phase, end diastole and end systole."""
    return build_result(build_frame(0, 22, 9), build_frame(1, 25, 8), build_frame(2, 17, 12), **scan_fields)


def compute_tube_volume_ml(radius):
    return np.pi * radius**2 * LENGTH_MM / 1000


def _build_state():
    slice_count = GRID.shape[0]
    parameters = MedialParameters(
        control_points=np.zeros((0, 4)),
        origin=np.zeros(3),
        axes=np.eye(3),
        slice_axis=0,
        slice_shifts_mm=np.zeros((slice_count, 2)),
        base_slices=np.full(3, 1),
        apex_slices=np.full(3, slice_count - 2),
    )
    return MedialFitState(
        parameters=parameters,
        corrections=Corrections(),
        thickness_prior=ThicknessPriorType.MARKOV,
        uncertain_volumes_ml=np.zeros((3, slice_count)),
        missing_slices=np.zeros(0, int),
        pin_distances_mm=np.zeros(0),
    )


def _convert_cylindrical_points(radius, angle, z):
    return np.stack([radius * np.cos(np.radians(angle)), radius * np.sin(np.radians(angle)), z], -1).reshape(-1, 3)


def _triangulate_index_grid(indices):
    a, b, c, d = indices[:-1, :-1], indices[:-1, 1:], indices[1:, 1:], indices[1:, :-1]
    return np.stack([a, b, c, a, c, d], axis=-1).reshape(-1, 3)
