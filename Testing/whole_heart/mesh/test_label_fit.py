import numpy as np
import pytest

from heartfit.diagnostics import WarningCode
from heartfit.geometry.grid import Grid, crop_grid
from heartfit.geometry.heart_mesh import MESH_STRUCTURES, VALVES, VERTEX_LANDMARK_NAMES, find_interface_triangles
from heartfit.image.volume import Volume
from heartfit.structures import LA, LV, LV_WALL, RA, RV, TRUNK
from Testing.helpers import compute_dice
from Testing.whole_heart.helpers import (
    MAIN_LABELS,
    assert_valid_mesh,
    compute_max_landmark_distance_mm,
    fit_frame,
    flip_first_axis,
)


def compute_min_dice(heart, labels, grid, structures=MESH_STRUCTURES):
    mesh_labels = heart.labels_on(grid)
    return min(compute_dice(mesh_labels, labels, structure.label) for structure in structures)


def crop_slices(phantom, start, stop):
    """Return the labels and the grid of a range of slices."""
    box = (slice(start, stop), *(slice(0, size) for size in phantom.grid.shape[1:]))
    return phantom.labels[box], crop_grid(phantom.grid, box)


def test_attach_heart_mesh_follows_labels(meshed_frame, fine_phantom):
    assert compute_min_dice(meshed_frame.heart, fine_phantom.labels, fine_phantom.grid) > 0.9
    assert not meshed_frame.warnings
    assert_valid_mesh(meshed_frame.heart)


def test_heart_mesh_structures_share_walls(meshed_frame, fine_phantom):
    heart = meshed_frame.heart
    volumes_ml = [heart.surface([label]).compute_volume() / 1000 for label in MAIN_LABELS]
    assert heart.surface(MAIN_LABELS).is_closed()
    assert heart.surface(MAIN_LABELS).compute_volume() / 1000 == pytest.approx(sum(volumes_ml))
    voxel_counts = np.bincount(heart.labels_on(fine_phantom.grid).ravel())
    assert voxel_counts[1:] * fine_phantom.grid.voxel_volume_ml == pytest.approx(volumes_ml, rel=0.01)


def test_heart_mesh_rings_and_landmarks_lie_on_their_structures(meshed_frame, fine_phantom):
    heart = meshed_frame.heart
    labels = Volume(fine_phantom.labels, fine_phantom.grid)
    offsets_mm = np.indices((5, 5, 5)).reshape(3, -1) * 2.0 - 4

    def find_nearby_labels(landmark_name):
        return set(labels.sample_nearest_3xn(heart.landmarks[landmark_name][:, None] + offsets_mm).tolist())

    assert list(heart.landmarks) == [*VALVES, *VERTEX_LANDMARK_NAMES]
    for valve_name, valve_labels in VALVES.items():
        ring = heart.ring(valve_name)
        valve_triangles = heart.mesh.triangles[find_interface_triangles(heart.face_labels, *valve_labels)]
        assert len(set(ring)) == len(ring) > 12
        assert np.linalg.norm(np.diff(heart.mesh.points[[*ring, ring[0]]], axis=0), axis=1).max() < 15
        assert set(ring) <= set(valve_triangles.ravel())
        assert set(valve_labels) <= find_nearby_labels(valve_name)
    assert {0, LV_WALL.label} <= find_nearby_labels("Apex")
    assert {LV.label, LV_WALL.label} <= find_nearby_labels("Endocardial apex")
    assert {RV.label, LV_WALL.label} <= find_nearby_labels("Anterior insertion")
    assert {RV.label, LV_WALL.label} <= find_nearby_labels("Inferior insertion")
    assert heart.landmarks["Anterior insertion"][2] > heart.landmarks["Inferior insertion"][2]


def test_attach_heart_mesh_ignores_storage_order(meshed_frame, fine_phantom):
    grid = flip_first_axis(fine_phantom.grid.transpose((1, 2, 0)))
    labels = fine_phantom.labels.transpose(1, 2, 0)[::-1]
    heart = fit_frame(labels, grid).heart
    assert np.abs(heart.mesh.points - meshed_frame.heart.mesh.points).mean() < 0.05
    assert compute_min_dice(heart, labels, grid) > 0.9


def test_attach_heart_mesh_keeps_correspondence_under_rotation_and_scaling(meshed_frame, fine_phantom):
    matrix = 0.5 * np.array([[0.6, 0.8, 0], [-0.8, 0.6, 0], [0, 0, 1]])
    heart = fit_frame(fine_phantom.labels, fine_phantom.grid.transform(matrix)).heart
    points = heart.mesh.points @ np.linalg.inv(matrix)
    assert np.linalg.norm(points - meshed_frame.heart.mesh.points, axis=1).mean() < 1.5


def test_attach_heart_mesh_handles_thick_slices(meshed_frame, fine_phantom):
    labels = fine_phantom.labels[::4]
    grid = Grid(labels.shape, fine_phantom.grid.origin, fine_phantom.grid.steps * [[4], [1], [1]])
    heart = fit_frame(labels, grid).heart
    assert_valid_mesh(heart)
    assert compute_max_landmark_distance_mm(heart, meshed_frame.heart) < 6


def test_attach_heart_mesh_extrapolates_beyond_scan(meshed_frame, fine_phantom):
    valve_index = int(fine_phantom.grid.to_index(meshed_frame.heart.landmarks["Aortic valve"])[0])
    labels, grid = crop_slices(fine_phantom, 0, valve_index)
    heart = fit_frame(labels, grid).heart
    assert_valid_mesh(heart)
    assert compute_min_dice(heart, labels, grid, (LV, RV, LA, RA)) > 0.9
    full_trunk_volume = meshed_frame.heart.surface([TRUNK.label]).compute_volume()
    assert heart.surface([TRUNK.label]).compute_volume() > 0.5 * full_trunk_volume
    assert compute_max_landmark_distance_mm(heart, meshed_frame.heart) < 15


@pytest.mark.parametrize("missing_structures", [(LV_WALL,), (RA, TRUNK), (LA, RA)])
def test_attach_heart_mesh_infers_missing_structures(fine_phantom, missing_structures):
    is_missing = np.isin(fine_phantom.labels, [structure.label for structure in missing_structures])
    heart = fit_frame(np.where(is_missing, 0, fine_phantom.labels), fine_phantom.grid).heart
    assert_valid_mesh(heart)
    assert compute_min_dice(heart, fine_phantom.labels, fine_phantom.grid, (LV, RV)) > 0.93
    assert compute_min_dice(heart, fine_phantom.labels, fine_phantom.grid, missing_structures) > 0.45


@pytest.mark.parametrize("kept_labels", [[LV.label, LV_WALL.label], []])
def test_attach_heart_mesh_requires_two_chambers(fine_phantom, kept_labels):
    labels = np.where(np.isin(fine_phantom.labels, kept_labels), fine_phantom.labels, 0)
    assert fit_frame(labels, fine_phantom.grid).heart is None


def test_attach_heart_mesh_mirrors_mesh_for_mirrored_labels(meshed_frame, fine_phantom):
    mirror = np.diag([1, -1, 1])
    grid = fine_phantom.grid.transform(mirror)
    heart = fit_frame(fine_phantom.labels, grid).heart
    assert_valid_mesh(heart)
    assert compute_min_dice(heart, fine_phantom.labels, grid) > 0.9
    assert compute_max_landmark_distance_mm(heart.transform(mirror), meshed_frame.heart) < 4


def test_attach_heart_mesh_warns_of_permuted_labels(fine_phantom):
    frame = fit_frame(np.uint8([0, 3, 1, 2, 4])[fine_phantom.labels % 5], fine_phantom.grid)
    assert_valid_mesh(frame.heart)
    assert [warning.code for warning in frame.warnings] == [WarningCode.MESH_MISMATCH]


def test_attach_heart_mesh_warns_of_thin_slab(meshed_frame, fine_phantom):
    valve_index = int(fine_phantom.grid.to_index(meshed_frame.heart.landmarks["Tricuspid valve"])[0])
    frame = fit_frame(*crop_slices(fine_phantom, valve_index, valve_index + 4))
    assert_valid_mesh(frame.heart)
    assert [warning.code for warning in frame.warnings] == [WarningCode.MESH_MISMATCH]
