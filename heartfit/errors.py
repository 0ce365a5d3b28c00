"""The errors that describe a problem with the user's input.

A message names the cause and the remedy. It writes an option as its Python keyword in backticks, as in `series` or
`method='mesh'`; the command line displays these as flags. Data attributes are optional constructor arguments, so
that an error survives pickling between processes.
"""

from collections.abc import Sequence
from dataclasses import dataclass


class InputError(ValueError):
    """The input or the options cannot be used."""


class InvalidOptionError(InputError):
    """An option has an invalid value, or conflicts with another option.

    Attributes:
        parameter: The option's Python keyword.
    """

    def __init__(self, message: str, parameter: str = "") -> None:
        super().__init__(message)
        self.parameter = parameter


@dataclass(frozen=True)
class SeriesSummary:
    """One stack of a DICOM study.

    Attributes:
        selector: The value of `series` that selects the stack.
        description: Its geometry and timing. Contains no free text from the header.
    """

    selector: str
    description: str


class AmbiguousSeriesError(InputError):
    """`series` does not select exactly one stack of a DICOM study.

    Attributes:
        cause: The message without the list of candidates.
        candidates: The stacks to choose from.
    """

    def __init__(self, cause: str, candidates: Sequence[SeriesSummary] = ()) -> None:
        super().__init__(cause)
        self.cause = cause
        self.candidates = tuple(candidates)

    def __str__(self) -> str:
        lines = [f"  {candidate.selector}: {candidate.description}" for candidate in self.candidates]
        return "\n".join([f"{self.cause} Choose one with `series`:", *lines])


class LandmarkError(InputError):
    """The landmarks are missing, unreadable or cannot belong to a heart in the scan."""


class NoHeartError(InputError):
    """The scan is readable, but no heart was found in it."""


class FitError(InputError):
    """No valid model could be fitted to the heart that was found."""


class ModelError(InputError):
    """A model directory is damaged, or is not the model that the operation needs."""


class OutputExistsError(InputError):
    """Writing would overwrite existing data."""


class StoredDataError(InputError):
    """A stored result, cohort or scene is damaged, or has a newer format."""
