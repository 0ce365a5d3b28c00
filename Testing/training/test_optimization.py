import numpy as np
import pytest

from heartfit.options import ignore_progress

torch = pytest.importorskip("torch")

from heartfit.training.optimization import TrainingSchedule, run_training_loop  # noqa: E402


def test_run_training_loop_follows_the_schedule():
    """With a constant gradient of 1, each SGD step lowers the parameter by the learning rate."""
    parameter = torch.nn.Parameter(torch.zeros((), dtype=torch.float64))
    schedule = TrainingSchedule(
        step_count=4, learning_rate=2.0, weight_decay=0.0, warmup_fraction=0.5, final_rate_fraction=0.2
    )
    losses = run_training_loop(parameter.clone, [torch.optim.SGD([parameter])], schedule, ignore_progress)
    assert -np.diff([*losses, parameter.item()]) == pytest.approx([0.5, 1.4, 1.0, 0.6])
