"""The undo history of a result, and whether any correction remains in it."""

from dataclasses import replace

from heartfit.result.corrections import Corrections
from heartfit.result.fit_state import MedialFitState
from heartfit.result.frame import Frame
from heartfit.result.result import Result

# The oldest steps are dropped beyond either limit. A step's size is that of the label maps that only it holds.
MAX_STEP_COUNT = 100
MAX_HISTORY_BYTES = 500_000_000


class EditHistory:
    """The earlier and the undone states of one result. They share every frame that an edit did not replace."""

    def __init__(self) -> None:
        self._undo_steps: list[tuple[Result, int]] = []
        self._redo_steps: list[tuple[Result, int]] = []

    @property
    def can_undo(self) -> bool:
        """Whether there is an earlier state."""
        return bool(self._undo_steps)

    @property
    def can_redo(self) -> bool:
        """Whether a state was undone since the last edit."""
        return bool(self._redo_steps)

    def record(self, old_result: Result, new_result: Result) -> None:
        """Add a step, unless the two differ only in what is not a correction, such as metadata or the acceptance."""
        names = ("frames", "long_axis_views", "user_segments", "adjustments", "answered_questions")
        if all(_have_same_items(getattr(old_result, name), getattr(new_result, name)) for name in names):
            return
        size_bytes = sum(frame.labels.nbytes for frame in old_result.frames if frame not in new_result.frames)
        self._redo_steps.clear()
        self._undo_steps = [*self._undo_steps, (old_result, size_bytes)][-MAX_STEP_COUNT:]
        while len(self._undo_steps) > 1 and sum(size for _, size in self._undo_steps) > MAX_HISTORY_BYTES:
            del self._undo_steps[0]

    def undo(self, result: Result) -> Result:
        """Return the state before `result`, with the metadata of `result` and without an acceptance."""
        return _move_step(self._undo_steps, self._redo_steps, result)

    def redo(self, result: Result) -> Result:
        """Invert the last `undo`, which returned `result`."""
        return _move_step(self._redo_steps, self._undo_steps, result)


def update_correction_status(result: Result) -> Result:
    """Return a short-axis result that is `corrected` only if a correction, a hinge or painting remains in it."""
    has_user_hinges = any(view.user_hinges for view in result.long_axis_views)
    is_corrected = has_user_hinges or bool(result.user_segments) or any(map(_is_frame_corrected, result.frames))
    return result if is_corrected == result.corrected else replace(result, corrected=is_corrected)


def _is_frame_corrected(frame: Frame) -> bool:
    state = frame.state
    if frame.outdated or not isinstance(state, MedialFitState):
        return True
    return bool(state.source or state.painted or state.corrections != Corrections())


def _have_same_items(first: tuple[object, ...], second: tuple[object, ...]) -> bool:
    return list(map(id, first)) == list(map(id, second))


def _move_step(source: list[tuple[Result, int]], target: list[tuple[Result, int]], result: Result) -> Result:
    restored_result, size_bytes = source.pop()
    target.append((result, size_bytes))
    return replace(restored_result, metadata=result.metadata, acceptance=None)
