from pathlib import Path

from heartfit.options import PapillaryConvention
from heartfit.report.cohort_index import render_cohort_index
from heartfit.report.cohort_table import FAILED, CohortEntry


def test_render_cohort_index_names_studies_of_each_papillary_convention():
    entries = [
        CohortEntry(f"study-{convention}", Path(), "automatic", columns={"label": ""}, papillary=convention)
        for convention in PapillaryConvention
    ]
    page = render_cohort_index([*entries, CohortEntry("unreadable", Path(), FAILED)])
    assert "not as mass. Studies: study-cavity." in page
    assert "in both ventricles. Studies: study-mass." in page
    assert page.count("Papillary muscles") == 2
