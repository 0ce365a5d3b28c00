"""Labeled short-axis cases, with their landmarks."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from heartfit.errors import InputError
from heartfit.geometry.grid import Grid
from heartfit.io.datasets.labeled_cases import LabeledCase, find_labeled_cases, read_labeled_scan
from heartfit.io.landmarks import read_landmarks
from heartfit.myocardium.landmarks.from_labels import derive_landmarks, find_coarsest_axis
from heartfit.myocardium.landmarks.validation import normalize_landmark_order
from heartfit.options import CaseSelection
from heartfit.structures import SHORT_AXIS_MEASURED_STRUCTURES

# Keeps the measured structures' values, and makes all others background.
IDENTITY_MAPPING = {structure.label: structure.label for structure in SHORT_AXIS_MEASURED_STRUCTURES}


@dataclass(frozen=True, eq=False)
class LoadedCase:
    """One labeled frame.

    Attributes:
        voxels: Intensities on `grid`.
        labels: HeartFit's label values on `grid`.
        grid: The grid of a short-axis stack.
        landmarks: (6, 3) in LPS mm.
        oriented: Whether `grid` has the true patient orientation.
    """

    voxels: np.ndarray
    labels: np.ndarray
    grid: Grid
    landmarks: np.ndarray
    oriented: bool

    @property
    def contents(self) -> tuple[np.ndarray, ...]:
        """The arrays that identify the case in a cache key."""
        return self.voxels, self.labels, self.grid.origin, self.grid.steps, self.landmarks


def find_cases(
    directory: Path, mapping: Mapping[int, int] | None = None, only: str | None = None, skip: str | None = None
) -> list[LabeledCase]:
    """Find the cases below `directory`, which must all have an image. The options are those of `CaseSelection`."""
    cases = find_labeled_cases(directory, CaseSelection(mapping=mapping, only=only, skip=skip))
    for case in cases:
        if case.image_path is None:
            raise InputError(
                f"'{case.labels_path}' has no image beside it. Name the image {case.name} or {case.name}_image."
            )
    return cases


def load_case(case: LabeledCase) -> LoadedCase:
    """Read a case. Its landmarks are read from `NAME.mrk.json` if that exists, and else derived from the labels."""
    scan, labels = read_labeled_scan(replace(case, mapping=case.mapping or IDENTITY_MAPPING))
    for structure in SHORT_AXIS_MEASURED_STRUCTURES:
        if not (labels == structure.label).any():
            raise InputError(
                f"The labels of {case.name} have no {structure.name}. "
                "Give the stored value of each structure, as in `mapping={3: 1, 1: 2, 2: 5}`."
            )
    landmarks_path = case.labels_path.with_name(f"{case.name}.mrk.json")
    with prefix_errors_with_case_name(case):
        if landmarks_path.exists():
            landmarks = read_landmarks(landmarks_path)
        else:
            landmarks = derive_landmarks(labels, scan.grid, find_coarsest_axis(scan.grid))
        landmarks = normalize_landmark_order(landmarks, scan.grid, scan.oriented)
    return LoadedCase(scan.voxels[0], labels, scan.grid, landmarks, scan.oriented)


@contextmanager
def prefix_errors_with_case_name(case: LabeledCase) -> Iterator[None]:
    """Raise any `InputError` again, with the case's name before its message."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{case.name}: {error}") from error
