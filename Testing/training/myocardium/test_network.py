import pytest

from heartfit.myocardium.model import LOCATOR_NAME
from heartfit.options import ignore_progress
from heartfit.training.myocardium.cases import find_cases, load_case


@pytest.mark.slow
def test_train_named_network_halves_loss(cases_directory, monkeypatch):
    # Deferred: the quick tests do not need PyTorch.
    from heartfit.training.myocardium import network
    from heartfit.training.optimization import run_training_loop

    losses = []
    monkeypatch.setattr(network, "run_training_loop", lambda *arguments: losses.extend(run_training_loop(*arguments)))
    cases = [load_case(case) for case in find_cases(cases_directory, {30: 1, 10: 2, 20: 5})]
    network.train_named_network(LOCATOR_NAME, cases, [], step_factor=0.01, progress=ignore_progress)
    assert len(losses) == 80
    assert sum(losses[-2:]) < sum(losses[:2]) / 2
