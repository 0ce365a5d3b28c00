"""Correction of the valve hinges in a result's long-axis views."""

from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from heartfit.myocardium.long_axis.pipeline import apply_user_hinges
from heartfit.myocardium.refit import update_other_frames
from heartfit.options import PathName, parse_choice, parse_points
from heartfit.parallel import limit_blas_threads
from heartfit.result.history import update_correction_status
from heartfit.result.long_axis import Valve, ViewType
from heartfit.result.result import Result

__all__ = ["with_hinges"]


@limit_blas_threads()
def with_hinges(
    result: Result,
    view: str,
    points: ArrayLike | None,
    frame: int = 0,
    valve: str = "mitral",
    model: PathName | None = None,
) -> Result:
    """Overrule a valve's detected hinges in one long-axis view. They are carried through the cycle.

    Valve planes, volumes and the long-axis measurements follow. Hinges in further frames correct the tracking there.

    Args:
        view: "2ch", "3ch" or "4ch".
        points: (2, 3) LPS mm on that cine as it was scanned, in any order. None restores the detected hinges.
        frame: The index among that cine's own frames. `LongAxisView.find_view_frame` converts one of the stack's.
        valve: "mitral" or, in the 4-chamber view, "tricuspid".
        model: The directory of the model that made the result, if it was not the shipped one.

    Raises:
        InvalidOptionError: The result has no such view, valve or frame, or `points` are not on the view.
    """
    model_directory = Path(model) if model else None
    corrected = apply_user_hinges(
        result,
        parse_choice("view", view, ViewType),
        parse_choice("valve", valve, Valve),
        int(frame),
        None if points is None else np.array(parse_points("points", points, 2)),
        model_directory,
    )
    return update_correction_status(update_other_frames(corrected, model_directory, planes_changed=True))
