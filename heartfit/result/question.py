"""A question to the reviewer whose answer can change a reported value."""

from dataclasses import dataclass
from enum import StrEnum


class QuestionKind(StrEnum):
    """What a question is about. The values are stored."""

    BASAL_SLICE = "basal_slice"
    CONTOUR = "contour"
    STROKE_VOLUMES = "stroke_volumes"


@dataclass(frozen=True, kw_only=True)
class Question:
    """One doubt, with the value that is at stake.

    Attributes:
        id: Identifies the question within its result, also after a correction.
        kind: What it is about.
        text: The question for the user. Its slices count from 1 at the base.
        label: The label value of the structure that it concerns.
        frame_index: The frame to review.
        slice_index: The grid index of the slice to review.
        key: The measurement that is at stake.
        value: Its current value.
        alternative_value: Its estimated value if the doubt is justified.
        effect: The difference in percentage points of an ejection fraction, or in % of any other value.
        base_slice: The grid index of the ventricle's most basal slice in the alternative. None if no choice of the base
            gives the alternative, so that the user can only confirm the value or edit the contours.
    """

    id: str
    kind: QuestionKind
    text: str
    label: int
    frame_index: int
    slice_index: int
    key: str
    value: float
    alternative_value: float
    effect: float
    base_slice: int | None = None
