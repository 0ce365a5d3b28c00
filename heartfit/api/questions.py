"""The questions of a short-axis result, and their answers."""

from heartfit.api.editing import with_base
from heartfit.errors import InputError, InvalidOptionError
from heartfit.measurement.questions import find_questions
from heartfit.options import PathName
from heartfit.result.question import Question
from heartfit.result.result import Result

__all__ = ["answer_question", "find_questions"]


def answer_question(result: Result, question: Question, use_alternative: bool, model: PathName | None = None) -> Result:
    """Return a new result without the question.

    Args:
        question: One of `find_questions(result)`.
        use_alternative: Corrects the base to `question.base_slice`. If false, the current value is confirmed.
        model: The directory of the model that made the result, if it was not the shipped one.
    """
    if question not in find_questions(result):
        raise InputError("`question` is not an open question of this result. Find its questions again after each edit.")
    if use_alternative:
        if question.base_slice is None:
            message = "`use_alternative` needs a question with a `base_slice`. Correct the contours, or confirm them."
            raise InvalidOptionError(message, "use_alternative")
        result = with_base(result, question.frame_index, question.label, question.base_slice, model)
    return result.with_answered_question(question.id)
