"""One measured value, or one that is withheld."""

from dataclasses import dataclass

from heartfit.diagnostics import UnmeasuredReason


@dataclass(frozen=True)
class Measurement:
    """A value with its unit.

    Attributes:
        key: The stable identifier, such as "lv_edv".
        name: The display name.
        frame: The index of the frame that it was measured in; None for a value that compares frames.
        lower: The lower bound of its 90 % interval; None if no interval is calibrated for it.
        upper: The upper bound; likewise.
    """

    key: str
    name: str
    value: float
    unit: str
    frame: int | None
    lower: float | None = None
    upper: float | None = None


@dataclass(frozen=True)
class WithheldValue:
    """The `key` and `frame` that a `Measurement` would have, and why there is none."""

    key: str
    frame: int | None
    reason: UnmeasuredReason
