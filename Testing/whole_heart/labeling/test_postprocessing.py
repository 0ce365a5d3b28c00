import numpy as np
import pytest

from heartfit.whole_heart.labeling.postprocessing import close_wall_holes, remove_islands, sharpen_probabilities
from Testing.whole_heart.balls import CENTER_DISTANCES, SHAPE, build_ball, compute_ball_radius


def encode_one_hot(labels, channel_count):
    return (labels == np.arange(channel_count).reshape(-1, 1, 1, 1)).astype(np.float32)


def test_sharpen_probabilities_moves_boundary_to_nearby_edge():
    sharpened = sharpen_probabilities(encode_one_hot(build_ball(11), 2), build_ball(10).astype(np.float32), 1.0)
    assert compute_ball_radius(sharpened) == pytest.approx(10, abs=0.3)


def test_sharpen_probabilities_keeps_boundary_in_uniform_image():
    sharpened = sharpen_probabilities(encode_one_hot(build_ball(11), 2), np.ones(SHAPE, np.float32), 1.0)
    assert compute_ball_radius(sharpened) == pytest.approx(11, abs=0.3)


def test_close_wall_holes_keeps_valve_open():
    labels = np.select([CENTER_DISTANCES < 8, CENTER_DISTANCES < 11], [1, 2])
    labels[:8, 14:18, 14:18] = 0
    labels[24:, 14:18, 14:18] = 3
    probabilities = encode_one_hot(labels, 4)
    close_wall_holes(probabilities, cavity_channel=1, wall_channel=2, valve_channels=np.array([3]))
    assert probabilities.argmax(axis=0)[[7, 24], 15, 15].tolist() == [2, 3]


@pytest.mark.parametrize(("intensity", "expected_channel"), [(0.95, 3), (0.6, 2)])
def test_close_wall_holes_keeps_only_bright_septal_defect_open(intensity, expected_channel):
    labels = np.select([CENTER_DISTANCES < 8, CENTER_DISTANCES < 11], [1, 2])
    labels[24:, 14:18, 14:18] = 3
    probabilities = encode_one_hot(labels, 4)
    close_wall_holes(probabilities, 1, 2, np.array([0]), image=np.array([0, 1, 0.4, intensity])[labels])
    assert probabilities.argmax(axis=0)[24, 15, 15] == expected_channel


@pytest.mark.parametrize(("exempt_channels", "expected_channel"), [((), 0), ((1,), 1)])
def test_remove_islands_clears_small_component_unless_exempt(exempt_channels, expected_channel):
    labels = build_ball(8)
    labels[1:3, 1:3, 1:3] = 1
    probabilities = encode_one_hot(labels, 2)
    remove_islands(probabilities, exempt_channels)
    channels = probabilities.argmax(axis=0)
    assert channels[1, 1, 1] == expected_channel
    assert channels[15, 15, 15] == 1
