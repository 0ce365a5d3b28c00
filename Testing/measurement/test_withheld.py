from dataclasses import replace

from heartfit.api.results import describe_measurements
from heartfit.diagnostics import UnmeasuredReason
from heartfit.measurement.summary import ResultSummary
from heartfit.structures import RV
from Testing import phantoms


def list_withheld_rows(result):
    return [tuple(record.values()) for record in describe_measurements(ResultSummary(result))["withheld"]]


def test_measurements_document_states_each_withheld_value_with_its_reason():
    result = phantoms.build_cine_result()
    assert not [row for row in list_withheld_rows(result) if row[0].startswith("lv")]
    assert ("lv_ejection_fraction", None, "not_gated") in list_withheld_rows(
        replace(result, cycle_defect=UnmeasuredReason.NOT_GATED)
    )
    frames = tuple(replace(frame, unmeasured={RV.label: UnmeasuredReason.POOR_MATCH}) for frame in result.frames)
    assert list_withheld_rows(replace(result, frames=frames)) == [
        *(("rv_volume", frame.index, "poor_match") for frame in frames),
        ("rv_ejection_fraction", None, "poor_match"),
    ]
