import numpy as np
import pytest

from heartfit.options import FusionRule
from heartfit.whole_heart.atlas.fusion import WarpedAtlas, fuse_labels
from Testing.whole_heart.balls import SHAPE, build_ball, compute_ball_radius


def build_ball_atlas(radius, is_covered=True):
    labels = build_ball(radius)
    return WarpedAtlas(labels.astype(np.float32), labels, np.full(SHAPE, is_covered))


@pytest.mark.parametrize(
    ("rule", "expected_radius"), [(FusionRule.VOTE, 12), (FusionRule.PATCH, 8), (FusionRule.JOINT, 8)]
)
def test_fuse_labels_weights_atlases_by_similarity_except_in_vote(rule, expected_radius):
    atlases = [build_ball_atlas(radius) for radius in (12, 8, 12)]
    probabilities = fuse_labels(build_ball_atlas(8).image, atlases, 2, rule, 1.5)
    assert probabilities.sum(axis=0) == pytest.approx(1, abs=1e-5)
    assert compute_ball_radius(probabilities) == pytest.approx(expected_radius, abs=0.5)


@pytest.mark.parametrize("rule", FusionRule)
def test_fuse_labels_ignores_atlas_outside_its_image(rule):
    atlases = [build_ball_atlas(9), build_ball_atlas(11, is_covered=False), build_ball_atlas(11, is_covered=False)]
    probabilities = fuse_labels(build_ball_atlas(10).image, atlases, 2, rule, 1.5)
    assert compute_ball_radius(probabilities) == pytest.approx(9, abs=1)
