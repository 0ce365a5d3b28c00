"""Images of the scan's own slices with label contours, in the orientation in which clinicians view them."""

import itertools
from dataclasses import dataclass

import numpy as np
from PIL import Image, ImageDraw
from scipy import linalg

from heartfit.geometry.grid import Grid
from heartfit.geometry.heart_coordinates import HeartCoordinateSystem
from heartfit.measurement.definitions import DECIMAL_COUNT
from heartfit.measurement.display import format_number, get_slice_number
from heartfit.measurement.wall import Caliper, get_heart_coordinates, measure_wall
from heartfit.report.style import load_font
from heartfit.result.basal_fractions import compute_slice_fractions
from heartfit.result.result import Frame, Result
from heartfit.structures import LV_WALL, RV_WALL, get_structure

SHORT_AXIS_SIZE_PIXELS = 240
ORTHOGONAL_SIZE_PIXELS = 340
MARGIN_MM = 12.0
MIN_FIELD_OF_VIEW_MM = 60.0
LABEL_SAMPLE_SPACING_MM = 3.0
MAX_SLICE_COUNT = 30
SLICE_QUANTILES = (0.3, 0.5, 0.7)
CONTOUR_MARGIN_PIXELS = 3
CALIPER_COLOR = (255, 235, 60)

BLACK_PERCENTILE = 1
WHITE_PERCENTILE = 99.5
WINDOW_WIDTH_FACTOR = 1.1
MAX_WINDOW_SAMPLE_COUNT = 100_000
# A display window that included the lungs of a CT would leave little contrast in the heart.
CT_AIR_THRESHOLD_HU = -500
CT_BLACK_LEVEL_HU = -250

# The LPS directions that point right and down on the screen.
ANATOMICAL_SCREEN_AXES = {
    "Axial": np.array([[1.0, 0, 0], [0, 1, 0]]),
    "Coronal": np.array([[1.0, 0, 0], [0, 0, -1]]),
    "Sagittal": np.array([[0.0, 1, 0], [0, 0, -1]]),
}


@dataclass(frozen=True, eq=False)
class SliceView:
    """A square region of one slice of the grid.

    Attributes:
        title: The caption, in which slices count from 1.
        axis: The array axis that is normal to the slice.
        index: The slice's index along that axis.
        center: (3,) LPS position of the image's center, apart from its component along the normal.
        steps: (2, 3) LPS displacements in mm to the next pixel right and down.
        size_pixels: The image's width and height.
    """

    title: str
    axis: int
    index: int
    center: np.ndarray
    steps: np.ndarray
    size_pixels: int


def select_slice_views(result: Result, frames: list[Frame]) -> list[SliceView]:
    """Select views that cover the labels of all `frames`.

    Returns:
        For a short-axis result, each labeled slice and one more at both ends, from base to apex. Otherwise, three
        slices in each anatomical plane.
    """
    grid = result.grid
    indices = np.vstack([_sample_labeled_voxels(frame, grid) for frame in frames])
    if not len(indices):
        indices = np.array([(0, 0, 0), grid.shape]) * 0.999
    coordinates = get_heart_coordinates(frames[0], grid)
    if coordinates:
        return _select_short_axis_views(result, coordinates, frames, grid.to_world(indices))
    return _select_orthogonal_views(grid, indices)


def draw_slice_views(result: Result, frame: Frame, views: list[SliceView]) -> list[Image.Image]:
    """Draw one RGB image for each view, with contours and a caliper at the largest wall thickness.

    If the result has no scan, the background is black.
    """
    voxels = result.scan.voxels[frame.index] if result.scan else None
    black_level, white_level = (0.0, 1.0) if voxels is None else _compute_display_window(voxels, frame)
    wall = measure_wall(result, frame)
    # The RV wall is assumed, so it is not drawn. The cavities' contours are drawn over the LV wall's.
    structures = [structure for structure in result.structures if structure != RV_WALL]
    structures.sort(key=lambda structure: structure != LV_WALL)
    fractions_by_label = compute_slice_fractions(frame, result.grid)
    images = []
    for view in views:
        selection = tuple(view.index if axis == view.axis else slice(None) for axis in range(3))
        matrix = _compute_view_to_slice_matrix(view, result.grid)
        size = (view.size_pixels, view.size_pixels)
        if voxels is None:
            image = Image.new("RGB", size)
        else:
            gray = np.clip((voxels[selection] - black_level) * (255 / (white_level - black_level)), 0, 255)
            image = _transform_pixels(gray.astype(np.uint8), matrix, size).convert("RGB")
        labels = np.ascontiguousarray(frame.labels[selection])
        for structure in structures:
            if frame.voxel_counts[structure.label] and (mask := labels == structure.label).any():
                _draw_contour(image, mask, matrix, structure.color)
        if wall and wall.caliper and wall.caliper.slice_index == view.index:
            _draw_caliper(image, wall.caliper, view)
        _draw_fractions(image, fractions_by_label, view.index)
        images.append(image)
    return images


def _sample_labeled_voxels(frame: Frame, grid: Grid) -> np.ndarray:
    """Return (N, 3) indices of labeled voxels, about `LABEL_SAMPLE_SPACING_MM` apart."""
    strides = np.maximum(LABEL_SAMPLE_SPACING_MM // grid.spacing, 1).astype(int)
    subsampled = frame.labels[frame.bounding_box][tuple(slice(None, None, stride) for stride in strides)]
    return np.argwhere(subsampled) * strides + [extent.start for extent in frame.bounding_box]


def _select_short_axis_views(
    result: Result, coordinates: HeartCoordinateSystem, frames: list[Frame], points: np.ndarray
) -> list[SliceView]:
    axis = coordinates.slice_axis
    first_index = min(frame.bounding_box[axis].start for frame in frames) - 1
    last_index = max(frame.bounding_box[axis].stop for frame in frames)
    slice_indices = [int(index) for index in coordinates.slice_indices if first_index <= index <= last_index]
    stride = len(slice_indices) // (MAX_SLICE_COUNT + 1) + 1
    center, steps = _fit_field_of_view(points, -coordinates.axes[:2], SHORT_AXIS_SIZE_PIXELS)
    return [
        SliceView(f"Slice {get_slice_number(result, index)}", axis, index, center, steps, SHORT_AXIS_SIZE_PIXELS)
        for index in slice_indices[::stride]
    ]


def _select_orthogonal_views(grid: Grid, indices: np.ndarray) -> list[SliceView]:
    points = grid.to_world(indices)
    directions = grid.steps / grid.spacing[:, None]
    views = []
    for name, screen_axes in ANATOMICAL_SCREEN_AXES.items():
        axis = int(np.abs(directions @ np.cross(*screen_axes)).argmax())
        # The orthonormal axes within the slice that are nearest to the anatomical ones.
        in_plane_axes, _ = linalg.polar(screen_axes - np.outer(screen_axes @ directions[axis], directions[axis]))
        center, steps = _fit_field_of_view(points, in_plane_axes, ORTHOGONAL_SIZE_PIXELS)
        for index in np.quantile(indices[:, axis], SLICE_QUANTILES).astype(int).tolist():
            views.append(SliceView(f"{name}, slice {index + 1}", axis, index, center, steps, ORTHOGONAL_SIZE_PIXELS))
    return views


def _fit_field_of_view(points: np.ndarray, screen_axes: np.ndarray, size_pixels: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the `center` and `steps` of a square view that contains the LPS `points` (N, 3)."""
    projected = points @ screen_axes.T
    lower, upper = projected.min(axis=0), projected.max(axis=0)
    width_mm = max((upper - lower).max() + 2 * MARGIN_MM, MIN_FIELD_OF_VIEW_MM)
    return (lower + upper) / 2 @ screen_axes, screen_axes * width_mm / size_pixels


def _compute_display_window(voxels: np.ndarray, frame: Frame) -> tuple[float, float]:
    """Return the black and white levels. White comes from labeled voxels: chest wall fat can be far brighter."""
    box = frame.bounding_box if frame.voxel_counts.any() else ()
    stride = int((voxels[box].size / MAX_WINDOW_SAMPLE_COUNT) ** 0.5) + 1
    samples = voxels[box][:, ::stride, ::stride]
    labels = frame.labels[box][:, ::stride, ::stride]
    black_level = float(np.percentile(samples, BLACK_PERCENTILE))
    white_level = float(np.percentile(samples[labels > 0] if labels.any() else samples, WHITE_PERCENTILE))
    if black_level < CT_AIR_THRESHOLD_HU:
        black_level = CT_BLACK_LEVEL_HU
    width = white_level - black_level if white_level > black_level else 1
    return black_level, black_level + WINDOW_WIDTH_FACTOR * width


def _compute_view_to_slice_matrix(view: SliceView, grid: Grid) -> np.ndarray:
    """Return the (2, 3) affine map of (x, y, 1) from view to slice. In Pillow, a pixel's center is at 0.5."""
    corner = view.center - view.size_pixels / 2 * view.steps.sum(axis=0)
    start, right, down = np.delete(grid.to_index(np.vstack([corner, corner + view.steps])), view.axis, axis=1)
    return np.column_stack([right - start, down - start, start + 0.5])[::-1]


def _transform_pixels(pixels: np.ndarray, matrix: np.ndarray, size: tuple[int, int]) -> Image.Image:
    coefficients = matrix.ravel().tolist()
    return Image.fromarray(pixels).transform(size, Image.Transform.AFFINE, coefficients, Image.Resampling.BILINEAR)


def _draw_contour(image: Image.Image, mask: np.ndarray, matrix: np.ndarray, color: tuple[int, ...]) -> None:
    """Draw the outline of a slice's nonempty `mask`. Only the part of the view around it is resampled."""
    x_range, y_range = (np.flatnonzero(mask.any(axis))[[0, -1]] + (-0.5, 1.5) for axis in (0, 1))
    corners = np.linalg.solve(matrix[:, :2], (np.array(list(itertools.product(x_range, y_range))) - matrix[:, 2]).T)
    starts = np.clip(corners.min(axis=1) - CONTOUR_MARGIN_PIXELS, 0, image.size).astype(int)
    stops = np.clip(corners.max(axis=1) + CONTOUR_MARGIN_PIXELS, 0, image.size).astype(int)
    if (starts < stops).all():
        part_matrix = np.column_stack([matrix[:, :2], matrix @ (*starts, 1)])
        part = _transform_pixels(mask.view(np.uint8) * np.uint8(255), part_matrix, tuple((stops - starts).tolist()))
        image.paste(color, tuple(starts.tolist()), Image.fromarray(find_contour_pixels(np.asarray(part) > 127)))


def find_contour_pixels(mask: np.ndarray) -> np.ndarray:
    """Mark the pixels on both sides of the boundary, so that the line is centered on it."""
    contour = np.zeros_like(mask)
    row_changes = mask[1:] != mask[:-1]
    column_changes = mask[:, 1:] != mask[:, :-1]
    contour[1:] |= row_changes
    contour[:-1] |= row_changes
    contour[:, 1:] |= column_changes
    contour[:, :-1] |= column_changes
    return contour


def _draw_fractions(image: Image.Image, fractions_by_label: dict[int, dict[int, float]], slice_index: int) -> None:
    """Write how much of the slice each ventricle's volume includes, if a valve plane cuts it."""
    draw = ImageDraw.Draw(image)
    top = 0
    for label, fractions in fractions_by_label.items():
        if slice_index in fractions:
            structure = get_structure(label)
            text = f"{structure.key.upper()} counts {100 * fractions[slice_index]:.0f} %"
            font = load_font(18)
            draw.rectangle((0, top, draw.textlength(text, font) + 10, top + 24), "black")
            draw.text((5, top + 12), text, structure.color, font, anchor="lm")
            top += 24


def _draw_caliper(image: Image.Image, caliper: Caliper, view: SliceView) -> None:
    draw = ImageDraw.Draw(image)
    start, end = (caliper.endpoints - view.center) @ np.linalg.pinv(view.steps) + (view.size_pixels - 1) / 2
    direction = (end - start) / np.linalg.norm(end - start)
    tick = 4 * np.array([-direction[1], direction[0]])
    for line in ([start, end], [start - tick, start + tick], [end - tick, end + tick]):
        draw.line(np.ravel(line).tolist(), CALIPER_COLOR, width=2)
    text = f"{format_number(round(float(caliper.thickness_mm), DECIMAL_COUNT), 'mm')} mm"  # Rounded as in the table.
    font = load_font(18)
    draw.rectangle((0, view.size_pixels - 24, draw.textlength(text, font) + 10, view.size_pixels), "black")
    draw.text((5, view.size_pixels - 5), text, CALIPER_COLOR, font, anchor="lb")
