"""The values and texts that the report, the measurement files, the DICOM SR and the console all show."""

from dataclasses import dataclass
from functools import cached_property

from heartfit.measurement.measurements import measure_summary
from heartfit.measurement.notes import build_notes
from heartfit.measurement.questions import find_questions, list_display_warnings
from heartfit.result.measurement import Measurement
from heartfit.result.question import Question
from heartfit.result.result import Result


@dataclass(frozen=True, eq=False)
class ResultSummary:
    """Computes each part on first use, so that several outputs can share it."""

    result: Result

    @cached_property
    def measurements(self) -> list[Measurement]:
        """The values of the whole cycle, or of the only frame."""
        return measure_summary(self.result)

    @cached_property
    def notes(self) -> list[str]:
        """The sentences on conventions and on absent values."""
        return build_notes(self.result)

    @cached_property
    def questions(self) -> list[Question]:
        """The open questions, the one with the largest effect first."""
        return find_questions(self.result)

    @cached_property
    def warnings(self) -> list[str]:
        """The texts of the warnings to show beside `questions`."""
        return [warning.text for warning in list_display_warnings(self.result, self.questions)]
