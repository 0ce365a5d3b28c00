"""Runs a pipeline's scorer over labeled cases and summarizes the scores."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import ExitStack
from typing import Any

import numpy as np

from heartfit.options import ProgressCallback
from heartfit.parallel import create_process_pool

# One line of cases.csv or summary.csv, by column name.
type ScoreRow = dict[str, Any]


def score_cases[Case](
    score_case: Callable[[Case], list[ScoreRow]],
    cases: Sequence[Case],
    process_count: int | None,
    progress: ProgressCallback,
) -> list[ScoreRow]:
    """Apply a scorer to every case. The first exception ends the run.

    Args:
        score_case: Returns the rows of one case. Must be picklable unless `process_count` is 1.
        cases: The arguments of `score_case`.
        process_count: Number of worker processes; None for one per core. With 1, the calling process does the work.
        progress: Called after each case.

    Returns:
        All rows, in the order of `cases`.
    """
    rows: list[ScoreRow] = []
    with ExitStack() as stack:
        rows_by_case: Iterable[list[ScoreRow]]
        if process_count == 1:
            rows_by_case = map(score_case, cases)
        else:
            pool = stack.enter_context(create_process_pool(process_count))
            rows_by_case = pool.map(score_case, cases)
        for scored_count, case_rows in enumerate(rows_by_case, start=1):
            rows += case_rows
            progress(f"Scored {scored_count} of {len(cases)}")
    return rows


def summarize_rows(
    rows: Iterable[Mapping[str, Any]],
    group_columns: Sequence[str],
    score_columns: Sequence[str],
    decimals: int | None = None,
) -> list[ScoreRow]:
    """Average the scores of the rows that agree in `group_columns`.

    Args:
        rows: Each has a "case" column. To count a row in a second group, pass a copy with that group's values.
        group_columns: The columns that identify a group.
        score_columns: The columns to average, such as "dice", "mean_mm" and "p95_mm".
        decimals: As in `compute_mean`.

    Returns:
        One row per group, in order of first appearance: `group_columns`, "cases" (the number of distinct cases)
        and `score_columns`.
    """
    groups: dict[tuple[Any, ...], list[Mapping[str, Any]]] = {}
    for row in rows:
        groups.setdefault(tuple(row[column] for column in group_columns), []).append(row)
    return [
        {
            **dict(zip(group_columns, key, strict=True)),
            "cases": len({row["case"] for row in group}),
            **{column: compute_mean([row[column] for row in group], decimals) for column in score_columns},
        }
        for key, group in groups.items()
    ]


def compute_mean(values: Iterable[float | None], decimals: int | None = None) -> float | None:
    """Return the mean of the values other than None and NaN, or None if there are none.

    The mean is rounded if `decimals` is given.
    """
    known_values = [value for value in values if value is not None and not math.isnan(value)]
    if not known_values:
        return None
    mean = float(np.mean(known_values))
    return mean if decimals is None else round(mean, decimals)
