"""Overrules a view's detected hinges by a user's."""

from dataclasses import replace

import numpy as np

from heartfit.errors import InvalidOptionError
from heartfit.myocardium.long_axis.hinges import MIN_VALVE_WIDTH_PIXELS, carry_hinges, divide_chambers
from heartfit.result.long_axis import LongAxisView, UserHinges, Valve, ViewType

# Half of a thick slice.
MAX_PLANE_DISTANCE_MM = 5.0


def correct_hinges(view: LongAxisView, valve: Valve, frame_index: int, points: np.ndarray | None) -> LongAxisView:
    """Carry a user's hinges through the cycle, and divide the valve's ventricle and atrium by them.

    Args:
        view: Its corrections in other frames, and of the other valve, are kept.
        valve: Whose hinges are given.
        frame_index: Among the view's own frames.
        points: (2, 3) LPS mm on the view's image, in any order. None removes all of the valve's corrections.

    Raises:
        InvalidOptionError: The view has no such valve or frame, or the points are not on its image.
    """
    if valve is Valve.TRICUSPID and view.view_type is not ViewType.FOUR_CHAMBER:
        message = f"`valve='{valve}'` needs `view='{ViewType.FOUR_CHAMBER}'`, got `view='{view.view_type}'`."
        raise InvalidOptionError(message, "valve")
    corrections = [
        correction
        for correction in view.user_hinges
        if correction.valve is not valve or (points is not None and correction.frame_index != frame_index)
    ]
    if points is not None:
        corrections.append(UserHinges(valve, frame_index, _validate_points(view, frame_index, points)))
    view = replace(view, user_hinges=tuple(corrections))

    pixels = view.to_pixels(view.detected_hinges[valve]) if valve in view.detected_hinges else None
    pixels_by_frame = {
        correction.frame_index: view.to_pixels(correction.points)
        for correction in corrections
        if correction.valve is valve
    }
    if pixels_by_frame:
        # Every view has detected mitral hinges, whose motion resembles that of an undetected tricuspid valve.
        guide = view.to_pixels(view.detected_hinges[Valve.MITRAL]) if pixels is None else pixels
        pixels = carry_hinges(view.images, pixels_by_frame, guide)
    hinges = {other_valve: values for other_valve, values in view.hinges.items() if other_valve != valve}
    if pixels is None:
        return replace(view, hinges=hinges)
    labels = divide_chambers(view.labels, valve, pixels)
    return replace(view, labels=labels, hinges={**hinges, valve: view.to_world(pixels)})


def _validate_points(view: LongAxisView, frame_index: int, points: np.ndarray) -> np.ndarray:
    """Return the points' projections onto the view's plane, in the order of its columns."""
    name = view.view_type.display_name
    if not 0 <= frame_index < len(view.labels):
        message = f"`frame={frame_index}` is out of range: the {name} has frames 0 to {len(view.labels) - 1}."
        raise InvalidOptionError(message, "frame")
    distance_mm = np.abs(view.grid.to_index(points)[:, 0]).max() * view.grid.spacing[0]
    if distance_mm > MAX_PLANE_DISTANCE_MM:
        message = f"`points` lie up to {distance_mm:.0f} mm off the plane of the {name}. Give LPS mm on that image."
        raise InvalidOptionError(message, "points")
    pixels = view.to_pixels(points)
    if np.any((pixels < 0) | (pixels > np.array(view.labels.shape[1:]) - 1)):
        raise InvalidOptionError(f"`points` lie outside the heart's region of the {name}.", "points")
    if np.ptp(pixels[:, 1]) < MIN_VALVE_WIDTH_PIXELS:
        message = (
            f"`points` are {np.ptp(pixels[:, 1]) * view.pixel_mm:.0f} mm apart across the LV's axis. "
            "Give one hinge on each side of the valve."
        )
        raise InvalidOptionError(message, "points")
    return view.to_world(pixels[pixels[:, 1].argsort()])
