import csv
import re
from dataclasses import replace
from html.parser import HTMLParser

import numpy as np
import pytest
from PIL import Image

from heartfit.api.results import accept, save, with_details, with_labels
from heartfit.diagnostics import QualityWarning, WarningCode
from heartfit.measurement.measurements import record_automatic_values
from heartfit.report.corrections import describe_corrections
from heartfit.report.report import render_report
from heartfit.result.corrections import Corrections, Pin
from heartfit.structures import LV, LV_WALL
from Testing import phantoms
from Testing.measurement.uncertain_phantoms import build_calibrated_result, build_uncertain_frame
from Testing.report.browser import run_chromium

USER_TEXT = '=1+1 </style><b id="typed">&amp; "Müller"'
WARNING = QualityWarning(WarningCode.UNCERTAIN_SLICE, "The RV cavity is uncertain.")
WARNING_BORDER_COLOR = (179, 89, 0)


class ParsedPage(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.attributes = []
        self.text = ""
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.attributes += attributes

    def handle_data(self, data):
        self.text += data


@pytest.fixture(scope="module")
def result_directory(tmp_path_factory):
    result = phantoms.build_cine_result(height_cm=180, weight_kg=80)
    result = result.with_frame(replace(result.frames[0], warnings=(WARNING,)))
    directory = tmp_path_factory.mktemp("report")
    save(accept(with_details(result, label=USER_TEXT, conclusion=f"Normal. {USER_TEXT}"), USER_TEXT), directory)
    return directory


@pytest.fixture(scope="module")
def page(result_directory):
    return ParsedPage((result_directory / "report.html").read_text(encoding="utf-8"))


def test_report_has_all_sections_with_warnings_first(page):
    expected_texts = [
        "Warnings",
        WARNING.text,
        "LV ejection fraction",
        "Volume curves",
        "Corrections",
        "Conclusion",
        "Signed by",
        "AHA",
        "Contours at end diastole, frame 1",
        "Contours at end systole, frame 2",
        "Papillary",
        "Mosteller's",
        "not a medical device",
        "CC0",
    ]
    assert re.search(".*".join(map(re.escape, expected_texts)), page.text, re.DOTALL)


def test_report_embeds_all_images(page):
    urls = [value for name, value in page.attributes if name in ("src", "href")]
    bullseye_count, surface_count = 4, 2
    assert len(urls) == bullseye_count + surface_count + 2 * phantoms.GRID.shape[0]
    assert all(url.startswith("data:image/") for url in urls)


def test_report_and_csv_escape_user_text(page, result_directory):
    assert f"HeartFit report: {USER_TEXT}" in page.text
    assert f"accepted by {USER_TEXT} at 20" in page.text
    assert f"Normal. {USER_TEXT}Signed by {USER_TEXT}, 20" in page.text
    assert ("id", "typed") not in page.attributes
    with (result_directory / "measurements.csv").open(encoding="utf-8-sig", newline="") as file:
        assert {row["key"]: row["name"] for row in csv.DictReader(file)}["case"] == f"'{USER_TEXT}"


def test_report_omits_thickness_after_edit():
    result = phantoms.build_result()
    text = ParsedPage(render_report(with_labels(result, 0, np.zeros_like(result.frames[0].labels)))).text
    assert "Status: corrected" in text
    assert "outdated by an edit" in text
    assert "Mean LV wall thickness" not in text


def test_report_displays_in_browser(result_directory, tmp_path):
    screenshot_path = tmp_path / "page.png"
    options = ("--window-size=1000,3000", f"--screenshot={screenshot_path}")
    run_chromium(result_directory / "report.html", tmp_path / "profile", *options)
    pixels = np.asarray(Image.open(screenshot_path).convert("RGB")).astype(int)
    is_warning = np.abs(pixels - WARNING_BORDER_COLOR).sum(axis=-1) < 40
    is_contour = np.abs(pixels - LV_WALL.color).sum(axis=-1) < 40
    assert is_warning.any()
    assert is_contour.sum() > 2000
    assert is_warning.any(axis=1).argmax() < 250 < is_contour.any(axis=1).argmax()


def test_report_prints_on_two_pages(result_directory, tmp_path):
    pdf_path = tmp_path / "report.pdf"
    run_chromium(result_directory / "report.html", tmp_path / "profile", f"--print-to-pdf={pdf_path}")
    assert len(re.findall(rb"/Type /Page\b", pdf_path.read_bytes())) == 2


def test_report_gives_interval_and_flags_value_outside_cited_range():
    result = build_calibrated_result(build_uncertain_frame(0, 25), build_uncertain_frame(1, 17))
    html = render_report(with_details(result, age_years=95, sex="female", height_cm=180, weight_kg=80))
    rows = [re.findall(r">([^<]+)<", row) for row in re.findall("<tr.*?</tr>", html)]
    edv_index = [row[0] for row in rows].index("LV end-diastolic volume")
    assert rows[edv_index][1:3] + rows[edv_index][4:] == ["▲ 177", "mL", "68\N{EN DASH}158"]
    lower, upper = map(int, rows[edv_index][3].split("\N{EN DASH}"))
    assert lower < 177 < upper
    assert rows[edv_index + 1][:3] == ["indexed", "88", "mL/m²"]
    text = ParsedPage(html).text
    for expected in ("Kawel-Boehm", "90 years or older", "Slice spacing 10.0 mm", "Open questions", "Not signed"):
        assert expected in text
    assert re.findall("<figcaption>Slice (\\d+)", html)[:11] == [str(number) for number in range(1, 12)]
    assert "Open questions" not in render_report(result.with_answered_question("stroke_volumes"))


def test_report_lists_corrections_with_automatic_values():
    result = record_automatic_values(phantoms.build_cine_result(heart_rate_bpm=60))
    assert describe_corrections(with_details(result, ed=1, es=2)) == []
    assert describe_corrections(with_details(result, ed=0))[0] == "End diastole was set to frame 0."
    frame = result.frame(1)
    labels = frame.labels.copy()
    labels[1][labels[1] == LV.label] = 0
    corrections = Corrections(pins=(Pin(LV.label, (25, 0, 30)),), bases={LV.label: 2}, left_out=(6,))
    corrected = result.with_frame(replace(frame, labels=labels, state=replace(frame.state, corrections=corrections)))
    texts = describe_corrections(corrected)
    assert texts == [
        "The LV's base was set to slice 3 (frame 1).",
        "Slice 7 was left out (frame 1).",
        "Contours were moved in slice 5 (frame 1).",
        "Changed: LV end-diastolic volume 157 mL (automatic: 177 mL); LV stroke volume 75 mL (automatic: 95 mL); "
        "LV ejection fraction 48 % (automatic: 54 %).",
    ]
    assert all(text in ParsedPage(render_report(corrected)).text for text in texts)


def test_thumbnail_has_one_row_per_phase(result_directory):
    width, height = Image.open(result_directory / "thumbnail.jpg").size
    assert width / height == 3 / 2
