from dataclasses import replace

from heartfit.result import history
from heartfit.result.history import EditHistory
from Testing import phantoms


def record_edits(edit_count):
    """Return a history and the results in it, each with a new frame."""
    results = [phantoms.build_result()]
    edit_history = EditHistory()
    for _ in range(edit_count):
        results.append(results[-1].with_frame(replace(results[-1].frames[0])))
        edit_history.record(*results[-2:])
    return edit_history, results


def test_edit_history_ignores_metadata():
    edit_history, (result,) = record_edits(0)
    edit_history.record(result, replace(result, metadata=replace(result.metadata, label="new")))
    assert not edit_history.can_undo


def test_edit_history_drops_oldest_steps_beyond_its_size(monkeypatch):
    monkeypatch.setattr(history, "MAX_HISTORY_BYTES", 2 * phantoms.build_frame().labels.nbytes)
    edit_history, results = record_edits(5)
    result = results[-1]
    while edit_history.can_undo:
        result = edit_history.undo(result)
    assert result.frames == results[3].frames
