"""Long-axis views of half ellipses, whose areas, lengths and motion are known exactly."""

import numpy as np

from heartfit.geometry.grid import Grid
from heartfit.options import Pipeline
from heartfit.result.frame import Frame
from heartfit.result.long_axis import LongAxisView, Valve, ViewType
from heartfit.result.result import Result
from heartfit.structures import LA, LV, LV_WALL, RA, RV

PIXEL_MM = 1.5
# In pixels, at end diastole. The ventricles shrink about their apexes, and the atria's roof stays.
VALVE_ROW = 50.5
ROOF_ROW = 22.5
LV_LENGTH = 60
LV_RADIUS = 16
LV_COLUMN = 45
WALL_THICKNESS = 5
RV_COLUMN = 88
RV_RADIUS = 14
LV_SHORTENING = 0.16
RV_SHORTENING = 0.22


def compute_activations(frame_count):
    return np.sin(np.pi * np.arange(frame_count) / frame_count) ** 2


def draw_view(
    view_type=ViewType.FOUR_CHAMBER, frame_count=20, angle_degrees=0, stack_frame_count=20, roof_row=ROOF_ROW
):
    """Draw a view that contains the z axis, with its apex toward +z and the mitral valve at z = 0 at end diastole."""
    rows, columns = np.indices((128, 128))
    labels = np.zeros((frame_count, 128, 128), np.uint8)
    pixels_by_valve = {}
    sides = [(Valve.MITRAL, LV, LA, LV_COLUMN, LV_RADIUS, LV_SHORTENING)]
    if view_type is ViewType.FOUR_CHAMBER:
        sides.append((Valve.TRICUSPID, RV, RA, RV_COLUMN, RV_RADIUS, RV_SHORTENING))
    for valve, ventricle, atrium, column, radius, shortening in sides:
        pixels_by_valve[valve] = np.zeros((frame_count, 2, 2))
        for index, scale in enumerate(1 - shortening * compute_activations(frame_count)):
            valve_row = VALVE_ROW + (1 - scale) * LV_LENGTH
            depths, offsets = rows - valve_row, columns - column
            for structure, length, half_width in (
                (LV_WALL, LV_LENGTH + WALL_THICKNESS, radius + WALL_THICKNESS),
                (ventricle, LV_LENGTH, radius),
            )[ventricle is RV :]:
                labels[index][(depths > 0) & (np.hypot(depths / length, offsets / half_width) < scale)] = (
                    structure.label
                )
            is_atrium = np.hypot(depths / (valve_row - roof_row), offsets / (scale * radius)) < 1
            labels[index][(depths <= 0) & is_atrium] = atrium.label
            pixels_by_valve[valve][index] = [[valve_row, column - scale * radius], [valve_row, column + scale * radius]]
    cosine, sine = np.cos(np.radians(angle_degrees)), np.sin(np.radians(angle_degrees))
    steps = PIXEL_MM * np.array([[-sine, cosine, 0], [0, 0, 1], [cosine, sine, 0]])
    grid = Grid((1, 128, 128), -np.array([0, VALVE_ROW, LV_COLUMN]) @ steps, steps)
    hinges = {valve: grid.origin + pixels @ steps[1:] for valve, pixels in pixels_by_valve.items()}
    return LongAxisView(
        view_type=view_type,
        grid=grid,
        images=np.array([10, 220, 220, 220, 220, 70], np.uint8)[labels],
        labels=labels,
        hinges=hinges,
        detected_hinges=hinges,
        translation_mm=np.zeros(3),
        frame_positions=np.arange(stack_frame_count) * frame_count / stack_frame_count,
    )


def create_result(*views):
    """Return a result that has `views`, and 20 frames without labels."""
    grid = Grid((2, 2, 2), np.zeros(3), np.eye(3))
    frames = tuple(Frame(index, np.zeros(grid.shape, np.uint8)) for index in range(20))
    return Result(grid=grid, frames=frames, structures=(LV,), pipeline=Pipeline.MYOCARDIUM, long_axis_views=views)
