import re
from dataclasses import replace

import numpy as np
import pytest

import heartfit
from heartfit.image.scan import Scan
from heartfit.report.cross_sections import (
    ADJUSTED_COLOR,
    FIELD_OF_VIEW_DIAMETERS,
    SIZE_PIXELS,
    draw_cross_sections,
    render_cross_sections,
)
from heartfit.report.report import render_report
from heartfit.result.adjustments import Site
from Testing.measurement.test_cross_sections import OBLIQUE, UPRIGHT, crop_above


@pytest.fixture(scope="module")
def result():
    voxels = np.where(OBLIQUE.result.frames[0].labels, 300, -50).astype(np.float32)
    return replace(OBLIQUE.result, scan=Scan(voxels[None], OBLIQUE.result.grid, oriented=True))


def draw_site(result, site):
    return np.asarray(draw_cross_sections(result, heartfit.compute_cross_sections(result))[site]).astype(int)


@pytest.mark.parametrize("has_scan", [True, False])
def test_oblique_vessel_is_drawn_round_with_contour_on_its_edge(result, has_scan):
    red, _, blue = np.moveaxis(draw_site(result if has_scan else OBLIQUE.result, Site.TRUNK), -1, 0)
    radii = np.hypot(*(np.indices(red.shape) - SIZE_PIXELS / 2)) / (SIZE_PIXELS / 2 / FIELD_OF_VIEW_DIAMETERS)
    assert radii[red > blue + 60] == pytest.approx(1, abs=0.08)
    assert red[radii < 0.8].min() > 100 > red[(radii > 1.2) & (radii < 1.3)].max()


def test_report_has_figure_of_each_site_and_marks_adjustment(result):
    points = OBLIQUE.to_scan([[-16, 0, 10], [17, 0, 10]])
    adjusted = heartfit.with_cross_section(result, "aorta_sinus", points)
    assert "Aortic sinus: 33.0 mm (adjusted)" in render_report(adjusted)
    assert render_cross_sections(adjusted).count("<figure>") == len(heartfit.compute_cross_sections(result).measured)
    assert (np.abs(draw_site(adjusted, Site.AORTA_SINUS) - ADJUSTED_COLOR).max(axis=-1) < 60).sum() > 50


@pytest.mark.parametrize(("height_mm", "piece_count"), [(95, 1), (62, 2)])
def test_chart_has_line_for_each_piece_that_peaks_at_largest_diameter(height_mm, piece_count):
    content = render_cross_sections(crop_above(UPRIGHT.result, height_mm))
    paths = re.findall(r'<path d="([^"]+)" fill="none"', content)
    assert len(paths) == piece_count
    peak_y = min(float(y) for y in re.findall(r" ([\d.]+)", paths[0]))
    assert float(re.search(r'cy="([\d.]+)" r="4"/><text[^>]*>Largest', content)[1]) == pytest.approx(peak_y, abs=1)
