"""Guidance of a whole heart's labels by a point."""

from collections.abc import Sequence

import numpy as np

from heartfit.api.editing import refit_to_labels
from heartfit.errors import InputError
from heartfit.options import PathName, Pipeline, parse_points
from heartfit.result.result import Result
from heartfit.whole_heart.relabeling import relabel_frame

__all__ = ["relabel_chamber"]


def relabel_chamber(
    result: Result,
    point: Sequence[float] | np.ndarray,
    structure: str,
    *,
    frame: int | None = None,
    model: PathName | None = None,
    mesh_model: PathName | None = None,
) -> Result:
    """Declare which chamber or great artery lies at a point, and refit the frame.

    If another cavity had that name, the two exchange their labels, unless they are parts of one cavity, which are
    merged. If one label covers two chambers that a narrow opening joins, only the side of `point` is renamed.

    Args:
        point: LPS coordinates in mm.
        structure: "lv", "rv", "la", "ra", "aorta" or "trunk".
        frame: The index of the frame. If None, end diastole.
        model: As in `refit_to_labels`.
        mesh_model: Likewise.

    Returns:
        A new result; `result` itself if `point` already has that label.

    Raises:
        InputError: The result is of a short-axis stack, or `point` lies in no chamber or great artery.
    """
    if result.pipeline is Pipeline.MYOCARDIUM:
        raise InputError("`result` is of a short-axis stack. Chambers are relabeled only in a whole heart.")
    frame_index = result.get_frame_or_ed(frame).index
    relabeled = relabel_frame(result, frame_index, np.array(parse_points("point", point, 1)[0]), structure)
    if relabeled is result:
        return result
    return refit_to_labels(relabeled, frame_index, relabeled.frame(frame_index).labels, model, mesh_model)
