"""Curves over the cardiac cycle as SVG charts."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from heartfit.measurement.long_axis import measure_strain_curve
from heartfit.measurement.phases import find_ed_and_es
from heartfit.measurement.strain import compute_strains
from heartfit.measurement.volumes import MIN_CURVE_FRAMES, compute_volume_curves
from heartfit.result.result import Result

# The size of the chart and the edges of its plot area, in SVG user units.
CHART_WIDTH = 720
CHART_HEIGHT = 280
PLOT_LEFT = 56
PLOT_TOP = 22
PLOT_BOTTOM = 236
# Two charts of the cycle stand side by side, each with its legend to the right of the plot.
CYCLE_CHART_WIDTH = 520
PLOT_RIGHT = 420
MAX_TICK_COUNT = 7
STRAIN_COLORS = ((213, 94, 0), (0, 114, 178), (0, 140, 100))


@dataclass(frozen=True)
class LinearScale:
    """Maps data values to SVG user units."""

    data_range: tuple[float, float]
    chart_range: tuple[float, float]

    def to_chart(self, value: float) -> float:
        """Return the coordinate of a value, which is clipped to `data_range`."""
        return round(float(np.interp(value, self.data_range, self.chart_range)), 1)


def render_volume_curves(result: Result) -> str:
    """Return an `<svg>` element with each chamber's volume over time, or "" if the result has no curves."""
    curves = compute_volume_curves(result)
    if not curves or not result.phases:
        return ""
    named_curves = [(structure.name, structure.color, curve) for structure, curve in curves.items()]
    return render_chart(result, "Volume curves", "mL", named_curves)


def render_strain_curves(result: Result) -> str:
    """Return an `<svg>` element with each strain that is measured in every frame, or "" if there is none."""
    if len(result.frames) < MIN_CURVE_FRAMES:
        return ""
    strains = compute_strains(result).values()
    values_by_name = {
        "Radial": [strain.radial for strain in strains],
        "Circumf.": [strain.circumferential for strain in strains],
        "Longitudinal": [measurement.value for measurement in measure_strain_curve(result)],
    }
    curves = [
        (name, color, np.array(values))
        for (name, values), color in zip(values_by_name.items(), STRAIN_COLORS, strict=True)
        if len(values) == len(result.frames)
    ]
    return render_chart(result, "Strain curves", "%", curves) if curves else ""


def render_chart(
    result: Result, title: str, unit: str, curves: Sequence[tuple[str, tuple[int, int, int], np.ndarray]]
) -> str:
    """Return an `<svg>` element that plots curves over a cine, each given as its name, RGB and (frames,) values."""
    assert result.phases
    times_by_index = result.frame_times_ms or range(result.frames[-1].index + 1)
    times = [times_by_index[frame.index] for frame in result.frames]
    values = np.concatenate([curve for _, _, curve in curves])
    value_ticks = compute_ticks(max(1.0, values.max()), min(0.0, values.min()))
    x_scale = LinearScale((times[0], times[-1]), (PLOT_LEFT, PLOT_RIGHT))
    y_scale = LinearScale((value_ticks[0], value_ticks[-1]), (PLOT_BOTTOM, PLOT_TOP))

    x_label = "Time (ms)" if result.frame_times_ms else "Frame"
    elements = [
        render_text((PLOT_LEFT + PLOT_RIGHT) / 2, CHART_HEIGHT - 6, x_label),
        render_text(PLOT_LEFT - 8, PLOT_TOP - 12, unit, anchor="end"),
    ]
    for tick in value_ticks:
        y = y_scale.to_chart(tick)
        elements.append(f'<path d="M{PLOT_LEFT} {y}H{PLOT_RIGHT}" stroke="#ddd"/>')
        elements.append(render_text(PLOT_LEFT - 8, y + 4, f"{tick:g}", anchor="end"))
    for tick in compute_ticks(times[-1]):
        if times[0] <= tick <= times[-1]:
            elements.append(render_text(x_scale.to_chart(tick), PLOT_BOTTOM + 18, f"{tick:g}"))
    for name, frame in zip(("ED", "ES"), find_ed_and_es(result), strict=True):
        if frame is None:
            continue
        x = x_scale.to_chart(times_by_index[frame.index])
        elements.append(f'<path d="M{x} {PLOT_TOP}V{PLOT_BOTTOM}" stroke="#777" stroke-dasharray="4 3"/>')
        elements.append(render_text(x + 8, PLOT_TOP - 6, name))
    for index, (name, rgb, curve) in enumerate(curves):
        color = f"rgb{rgb}"
        points = [(x_scale.to_chart(time), y_scale.to_chart(value)) for time, value in zip(times, curve, strict=True)]
        legend = render_text(PLOT_RIGHT + 10, PLOT_TOP + 14 + 18 * index, name, anchor="start")
        elements.append(_render_curve(points, color))
        elements.append(f'<g fill="{color}">{legend}</g>')
    content = "".join(elements)
    return f'<svg viewBox="0 0 {CYCLE_CHART_WIDTH} {CHART_HEIGHT}" role="img" aria-label="{title}">{content}</svg>'


def compute_ticks(maximum: float, minimum: float = 0.0) -> np.ndarray:
    """Return multiples of a round step, from at most `minimum` to at least `maximum`."""
    steps = (digit * 10**power for power in range(9) for digit in (1, 2, 5))
    step = next(step for step in steps if (maximum - minimum) / step < MAX_TICK_COUNT)
    return np.arange(minimum // step * step, maximum + step, step)


def _render_curve(points: list[tuple[float, float]], color: str) -> str:
    coordinates = " ".join(f"{x},{y}" for x, y in points)
    markers = "".join(f'<circle cx="{x}" cy="{y}" r="3" fill="{color}"/>' for x, y in points)
    return f'<polyline points="{coordinates}" fill="none" stroke="{color}" stroke-width="2"/>{markers}'


def render_text(x: float, y: float, text: str, anchor: str = "middle") -> str:
    """Return a `<text>` element. `text` is not escaped."""
    return f'<text x="{x}" y="{y}" text-anchor="{anchor}" font-size="13">{text}</text>'
