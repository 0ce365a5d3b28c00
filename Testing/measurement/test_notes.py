from dataclasses import replace

import numpy as np

from heartfit.measurement.notes import build_notes
from Testing import phantoms


def test_build_notes_explains_missing_indexed_values():
    assert "not indexed" in " ".join(build_notes(phantoms.build_cine_result(weight_kg=80)))


def test_build_notes_names_ventricles_that_reach_basal_slice():
    frame = phantoms.build_frame()
    assert "basal slice" not in " ".join(build_notes(phantoms.build_result(frame)))
    truncated_frame = replace(frame, labels=np.roll(frame.labels, -1, axis=0))
    assert "still shows the LV and RV" in " ".join(build_notes(phantoms.build_result(truncated_frame)))
