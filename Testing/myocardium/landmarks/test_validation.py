import numpy as np
import pytest

from heartfit.errors import LandmarkError
from heartfit.geometry.landmarks import ANTERIOR, APEX, INFERIOR, LV_FREE_WALL, RV_FREE_WALL, SEPTUM
from heartfit.myocardium.landmarks.validation import are_insertions_swapped, check_landmarks, exchange_insertions


def test_check_landmarks_accepts_3_mm_of_noise(phantom):
    rng = np.random.default_rng(0)
    in_plane_axes = phantom.grid.steps[1:] / phantom.grid.spacing[1:, None]
    for _ in range(200):
        landmarks = phantom.landmarks + rng.normal(0, 3, (6, 2)) @ in_plane_axes
        check_landmarks(landmarks, phantom.grid)
        assert not are_insertions_swapped(landmarks, phantom.grid)
        assert are_insertions_swapped(exchange_insertions(landmarks), phantom.grid)


@pytest.mark.parametrize(
    ("landmark", "compute_position", "message"),
    [
        (APEX, lambda points, grid: points[APEX] + 500, "'Apex' lies outside the image"),
        (SEPTUM, lambda points, grid: np.full(3, np.nan), "'Septum' lies outside the image"),
        (SEPTUM, lambda points, grid: points[ANTERIOR], "'Anterior insertion' and 'Septum' coincide"),
        (SEPTUM, lambda points, grid: points[SEPTUM] + 3 * grid.steps[0], "'Septum' is not in the slice"),
        (APEX, lambda points, grid: points[:APEX].mean(axis=0), "'Apex' lies 0 mm from the basal slice"),
        (RV_FREE_WALL, lambda points, grid: points[[SEPTUM, LV_FREE_WALL]].mean(axis=0), "must lie beyond 'Septum'"),
        (INFERIOR, lambda points, grid: points[[SEPTUM, ANTERIOR]].mean(axis=0), "on the same side"),
    ],
)
def test_check_landmarks_names_implausible_landmark(phantom, landmark, compute_position, message):
    landmarks = phantom.landmarks.copy()
    landmarks[landmark] = compute_position(phantom.landmarks, phantom.grid)
    with pytest.raises(LandmarkError, match=message):
        check_landmarks(landmarks, phantom.grid)
