from dataclasses import replace

import numpy as np

from heartfit.image.volume import Volume
from heartfit.options import Modality, WholeHeartMethod, WholeHeartOptions
from heartfit.whole_heart.atlas.model import load_shipped_atlas_model
from heartfit.whole_heart.atlas_method import propagate_atlases
from heartfit.whole_heart.settings import DEFAULT_SETTINGS


def test_propagate_atlases_gains_similarity_in_every_stage(ct_phantom):
    volume = Volume(ct_phantom.voxels, ct_phantom.grid)
    model = load_shipped_atlas_model(Modality.CT)
    options = WholeHeartOptions(method=WholeHeartMethod.SAPS)
    all_stages = replace(DEFAULT_SETTINGS, min_similarity={Modality.CT: 0})
    up_to_discrete = replace(all_stages, free_form_stages=())
    up_to_locally_affine = replace(up_to_discrete, discrete_search_stages=())
    affine_only = replace(up_to_locally_affine, locally_affine_stage_count=0)
    similarities = [
        propagate_atlases(volume, model, options, settings).similarity
        for settings in (affine_only, up_to_locally_affine, up_to_discrete, all_stages)
    ]
    assert np.diff(similarities).min() > 0.015
