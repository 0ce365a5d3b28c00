import numpy as np
import pytest

from heartfit.training.evaluation import score_cases, summarize_rows


def score_number(number):
    return [{"case": str(number), "dice": number / 10}]


@pytest.mark.parametrize("process_count", [1, 2])
def test_score_cases_keeps_case_order(process_count):
    messages = []
    rows = score_cases(score_number, [3, 1, 2], process_count, messages.append)
    assert [row["dice"] for row in rows] == [0.3, 0.1, 0.2]
    assert len(messages) == 3


def test_summarize_rows_skips_missing_scores():
    rows = [
        {"case": "a", "structure": "lv", "dice": 0.9, "p95_mm": 2.0},
        {"case": "a", "structure": "rv", "dice": 0.0, "p95_mm": None},
        {"case": "b", "structure": "lv", "dice": 0.0, "p95_mm": np.nan},
    ]
    assert summarize_rows(rows, ["structure"], ["dice", "p95_mm"]) == [
        {"structure": "lv", "cases": 2, "dice": 0.45, "p95_mm": 2.0},
        {"structure": "rv", "cases": 1, "dice": 0.0, "p95_mm": None},
    ]
