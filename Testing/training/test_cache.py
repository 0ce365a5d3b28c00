import numpy as np

from heartfit.training.cache import compute_cache_key, describe_constants, load_or_compute
from heartfit.training.whole_heart.atlas import mean_atlas


def test_load_or_compute_computes_once(tmp_path):
    calls = []

    def compute():
        calls.append(1)
        return {"values": np.arange(3)}

    for _ in range(2):
        assert load_or_compute(tmp_path / "cache" / "step.npz", compute)["values"].tolist() == [0, 1, 2]
    assert len(calls) == 1
    assert [path.name for path in (tmp_path / "cache").iterdir()] == ["step.npz"]


def test_compute_cache_key_changes_with_any_array_element():
    values = np.zeros(10_000)
    key = compute_cache_key(values)
    assert compute_cache_key(values.copy()) == key
    values[5000] = 1
    assert compute_cache_key(values) != key


def test_describe_constants_changes_with_a_constant(monkeypatch):
    before = describe_constants(mean_atlas)
    monkeypatch.setattr(mean_atlas, "ITERATION_COUNT", 7)
    assert set(describe_constants(mean_atlas)) - set(before) == {"ITERATION_COUNT=7"}
