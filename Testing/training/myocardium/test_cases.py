import pytest

from heartfit.errors import InputError
from heartfit.training.myocardium.cases import find_cases, load_case


def test_load_case_asks_for_mapping_of_unknown_label_values(cases_directory):
    with pytest.raises(InputError, match=r"heart0 have no LV cavity.*`mapping="):
        load_case(find_cases(cases_directory)[0])


def test_find_cases_reads_acdc_phase_and_cohort(data):
    actual = [(case.phase, case.cohort) for case in find_cases(data / "acdc", only="patient0(05|90)")]
    assert actual == [("ED", "DCM"), ("ES", "DCM"), ("ED", "RV"), ("ES", "RV")]
