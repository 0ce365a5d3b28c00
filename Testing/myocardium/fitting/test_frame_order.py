import pytest

from heartfit.myocardium.fitting.frame_order import plan_frame_order


@pytest.mark.parametrize("frame_count", [1, 2, 3, 20, 25])
def test_plan_frame_order_starts_each_frame_from_earlier_fits(frame_count):
    fitted_indices = []
    for index, offsets in plan_frame_order(frame_count).items():
        assert len(offsets) == (2 if index else 0)
        assert all((index + offset) % frame_count in fitted_indices for offset in offsets)
        fitted_indices.append(index)
    assert sorted(fitted_indices) == list(range(frame_count))


def test_plan_frame_order_bisects_periodic_cycle():
    assert list(plan_frame_order(5).items()) == [(0, ()), (2, (-2, 3)), (1, (-1, 1)), (3, (-1, 2)), (4, (-1, 1))]
