"""The cross sections at which a whole heart's vessels, annuli and ostia are measured, and their adjustment."""

from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike

from heartfit.errors import InvalidOptionError
from heartfit.geometry.contour import compute_vector_area
from heartfit.measurement.cross_sections import compute_cross_sections
from heartfit.measurement.sites import SITE_DEFINITIONS
from heartfit.options import parse_choice
from heartfit.result.adjustments import Adjustment, Site
from heartfit.result.result import Result

__all__ = ["compute_cross_sections", "with_cross_section"]

LINE_POINT_COUNT = 2
CURVE_POINT_COUNT_RANGE = (3, 200)
MIN_LENGTH_MM = 1.0
MIN_AREA_MM2 = 1.0


def with_cross_section(result: Result, site: str, points: ArrayLike | None, frame: int | None = None) -> Result:
    """Replace the line or curve at one site by the user's own, which counts as a correction.

    Args:
        site: A value of `Site`, such as "aorta_sinus" or "mitral_annulus".
        points: In LPS mm: the (2, 3) ends of a diameter at a level of the aorta, and elsewhere the (N, 3) control
            points of a closed curve, in order. None restores what the labels give.
        frame: The frame's index. If None, end diastole or the only frame.

    Raises:
        InvalidOptionError: The result does not have the site, or `points` are not a line or a curve.
    """
    parsed_site = parse_choice("site", site, Site)
    frame_index = result.get_frame_or_ed(frame).index
    structure = SITE_DEFINITIONS[parsed_site].structures[0]
    if structure not in result.structures:
        raise InvalidOptionError(f"`site='{site}'` needs a result with the label '{structure.name}'.", "site")
    adjustments = [item for item in result.adjustments if (item.site, item.frame_index) != (parsed_site, frame_index)]
    if points is not None:
        adjustments.append(Adjustment(parsed_site, frame_index, _validate_points(parsed_site, points)))
    elif len(adjustments) == len(result.adjustments):
        return result
    return replace(result, adjustments=tuple(adjustments), corrected=True, acceptance=None)


def _validate_points(site: Site, points: ArrayLike) -> np.ndarray:
    is_line = SITE_DEFINITIONS[site].is_line
    min_count, max_count = (LINE_POINT_COUNT, LINE_POINT_COUNT) if is_line else CURVE_POINT_COUNT_RANGE
    expected = "the two ends of a diameter" if is_line else f"{min_count} to {max_count} points around the lumen"
    message = f"`points` for '{site}' must be {expected}, each with three finite coordinates"
    try:
        array = np.array(points, float)
    except (TypeError, ValueError) as error:
        raise InvalidOptionError(f"{message}.", "points") from error
    if array.shape[1:] != (3,) or not min_count <= len(array) <= max_count or not np.isfinite(array).all():
        raise InvalidOptionError(f"{message}, but has the shape {array.shape}.", "points")
    if is_line and np.linalg.norm(array[1] - array[0]) < MIN_LENGTH_MM:
        raise InvalidOptionError(f"The line is shorter than {MIN_LENGTH_MM:g} mm. Move its ends apart.", "points")
    if not is_line and np.linalg.norm(compute_vector_area(array)) < MIN_AREA_MM2:
        raise InvalidOptionError("The curve encloses no area. Place its points in order around the lumen.", "points")
    return array
