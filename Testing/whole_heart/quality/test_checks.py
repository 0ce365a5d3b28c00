from dataclasses import replace

import numpy as np

from heartfit.diagnostics import UnmeasuredReason
from heartfit.structures import APPENDAGE, LA
from heartfit.whole_heart.atlas.propagation import MovingImage
from heartfit.whole_heart.quality.checks import build_similarity_warnings, find_unmeasured_structures
from Testing.whole_heart.helpers import build_translated_registration


def test_find_unmeasured_structures_reports_partly_found_appendage(mri_model):
    (atlas,) = mri_model.atlases

    def find_reasons(label_values):
        labels = replace(atlas.labels, values=label_values)
        registrations = [build_translated_registration(atlas)]
        return find_unmeasured_structures(registrations, MovingImage(atlas.image), labels, (), [LA, APPENDAGE])

    partial_labels = atlas.labels.values.copy()
    partial_labels.flat[np.flatnonzero(partial_labels == APPENDAGE.label)[50:]] = 0
    assert find_reasons(atlas.labels.values) == {}
    assert find_reasons(partial_labels) == {APPENDAGE.label: UnmeasuredReason.PARTLY_FOUND}


def test_build_similarity_warnings_rounds_down():
    (warning,) = build_similarity_warnings(0.8199, 0.82)
    assert "(0.81, where 0.82 is good)" in warning.text
    assert not build_similarity_warnings(0.82, 0.82)
