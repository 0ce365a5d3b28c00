"""The page of a cohort's shape analysis: pictures of the modes, and a plot of the scores."""

from collections.abc import Mapping, Sequence
from html import escape

import numpy as np

from heartfit.geometry.heart_mesh import HeartMesh, extract_enclosing_surface
from heartfit.geometry.mesh import Mesh
from heartfit.measurement.shape_analysis import ShapeAnalysis
from heartfit.report.cohort_table import CohortEntry
from heartfit.report.html import render_figure, render_figure_grid, render_list, render_page
from heartfit.report.surface_images import draw_surfaces
from heartfit.structures import LV, LV_WALL, RV_WALL, Structure, get_structure

MAX_DRAWN_MODE_COUNT = 5
DRAWN_SCORES = (-2, 0, 2)
PHASE_TITLES = {"ed": "ED", "es": "ES"}
# The rightward and downward directions of a view from the anterior side and slightly from the base.
VIEW_AXES = np.array([[-1.0, 0.0, 0.0], [0.0, -0.5, np.sqrt(0.75)]])
PLOT_SIZE = 420
PLOT_MARGIN = 40
LEGEND_WIDTH = 220
# The colors of Okabe and Ito, which people with color blindness can distinguish.
GROUP_COLORS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000", "#999999")


def render_shapes_page(
    analysis: ShapeAnalysis,
    template: HeartMesh,
    phase_names: Sequence[str],
    entries: Sequence[CohortEntry],
    excluded_causes: Mapping[str, str],
    group_title: str | None,
) -> str:
    """Return the HTML document.

    Args:
        template: Any of the shapes, for its triangles and their labels.
        entries: The analyzed studies, in the order of `analysis.scores`.
        excluded_causes: Why each other study was left out, by ID.
        group_title: The column of the study list that colors the plot.
    """
    fragments = [
        f"<p>{len(entries)} studies; {len(analysis.modes)} modes explain {analysis.variance_fractions.sum():.0%} of "
        'their variance. Each study\'s scores are in <a href="scores.csv">scores.csv</a>. The pictures look at the '
        "anterior wall, with the apex at the bottom, and show the LV myocardium cut open.</p>"
    ]
    if len(analysis.modes) > 1:
        fragments.append(f"<h2>Scores</h2>{_render_score_plot(analysis.scores, entries, group_title)}")
    for mode_index in range(min(len(analysis.modes), MAX_DRAWN_MODE_COUNT)):
        title = f"Mode {mode_index + 1}: {analysis.variance_fractions[mode_index]:.0%} of the variance"
        figures = _render_mode(analysis, mode_index, template, phase_names)
        fragments.append(f'<section class="unbroken"><h2>{title}</h2>{figures}</section>')
    if excluded_causes:
        causes = render_list(f"{study_id}: {cause}" for study_id, cause in excluded_causes.items())
        fragments.append(f"<h2>Left out</h2>{causes}")
    return render_page("HeartFit shape analysis", fragments, (entry.license for entry in entries))


def _render_mode(analysis: ShapeAnalysis, mode_index: int, template: HeartMesh, phase_names: Sequence[str]) -> str:
    variants = np.array([analysis.mean + score * analysis.modes[mode_index] for score in DRAWN_SCORES])
    figures = []
    for phase_index, phase_name in enumerate(phase_names):
        for score, points in zip(DRAWN_SCORES, variants[:, phase_index], strict=True):
            image = draw_surfaces(_build_surfaces(points, template), VIEW_AXES, variants.reshape(-1, 3))
            score_title = f"{score:+d} SD" if score else "mean"
            figures.append(render_figure(image, f"{PHASE_TITLES[phase_name]}, {score_title}"))
    return render_figure_grid(figures, len(figures))


def _build_surfaces(points: np.ndarray, template: HeartMesh) -> dict[Structure, Mesh]:
    """Return each structure's surface. The LV wall is cut in half, so that its cavity is visible."""
    mesh = Mesh(points, template.mesh.triangles)
    labels = set(np.unique(template.face_labels).tolist()) - {0, LV_WALL.label, RV_WALL.label}
    surfaces = {
        get_structure(label): extract_enclosing_surface(mesh, template.face_labels, [label]) for label in labels
    }
    epicardium = extract_enclosing_surface(mesh, template.face_labels, [LV.label, LV_WALL.label])
    is_far = epicardium.compute_centroids()[:, 1] > surfaces[LV].points[:, 1].mean()
    surfaces[LV_WALL] = Mesh(epicardium.points, epicardium.triangles[is_far])
    # Triangles of reversed winding show the inside of an open surface.
    return {
        structure: Mesh(surface.points, np.vstack([surface.triangles, surface.triangles[:, ::-1]]))
        for structure, surface in surfaces.items()
    }


def _render_score_plot(scores: np.ndarray, entries: Sequence[CohortEntry], group_title: str | None) -> str:
    groups = [entry.list_columns.get(group_title or "", "") for entry in entries]
    group_names = sorted(set(groups))
    has_legend = 1 < len(group_names) <= len(GROUP_COLORS)
    color_by_group = dict(zip(group_names, GROUP_COLORS, strict=False)) if has_legend else {}
    limit = int(np.ceil(np.abs(scores[:, :2]).max()))
    center = PLOT_SIZE / 2
    scale = (center - PLOT_MARGIN) / limit
    low, high = PLOT_MARGIN, PLOT_SIZE - PLOT_MARGIN
    elements = [
        f'<text x="{center}" y="{PLOT_SIZE - 4}">Mode 1 (SD)</text>',
        f'<text transform="translate(12 {center}) rotate(-90)">Mode 2 (SD)</text>',
    ]
    for tick in range(-limit, limit + 1):
        x, y = center + scale * tick, center - scale * tick
        elements.append(f'<path d="M{x:.1f} {low}V{high}M{low} {y:.1f}H{high}" stroke="#ddd"/>')
        elements.append(
            f'<text x="{x:.1f}" y="{high + 16}">{tick}</text><text x="{low - 12}" y="{y + 4:.1f}">{tick}</text>'
        )
    for entry, group, (first, second) in zip(entries, groups, scale * scores[:, :2], strict=True):
        color = color_by_group.get(group, GROUP_COLORS[0])
        position = f'cx="{center + first:.1f}" cy="{center - second:.1f}"'
        elements.append(f'<circle {position} r="4" fill="{color}"><title>{escape(entry.id)}</title></circle>')
    for index, (group, color) in enumerate(color_by_group.items()):
        position = f'x="{high + 16}" y="{low + 12 + 18 * index}"'
        elements.append(f'<text {position} fill="{color}" text-anchor="start">● {escape(group or "none")}</text>')
    return (
        f'<svg viewBox="0 0 {PLOT_SIZE + LEGEND_WIDTH} {PLOT_SIZE}" role="img" aria-label="Scores of modes 1 and 2" '
        f'font-size="13" text-anchor="middle">{"".join(elements)}</svg>'
    )
