import numpy as np
import pytest
from scipy import ndimage

from heartfit.image.interpolation import compute_voxel_positions_3xn
from heartfit.options import Modality
from heartfit.registration.warp import Warp
from heartfit.structures import AORTA, APPENDAGE, ARCH, BRANCHES, IVC, LA, LV, LV_WALL, RA, RV, SVC, TRUNK, VEINS
from heartfit.whole_heart.atlas.model import load_shipped_atlas_model
from Testing.training.whole_heart.vessels import measure_vessel_length_mm


@pytest.fixture(scope="module", params=list(Modality))
def atlas(request):
    return load_shipped_atlas_model(request.param).atlases[0]


def find_adjacent_labels(labels, structure):
    return set(np.unique(labels[ndimage.binary_dilation(labels == structure.label)])) - {structure.label}


def test_atlas_has_every_structure_except_rv_wall(atlas):
    assert atlas.label_values == (*range(1, 8), *range(9, 15))


@pytest.mark.parametrize(("vessel", "ventricle"), [(AORTA, LV), (TRUNK, RV)])
def test_atlas_great_arteries_have_expected_length(atlas, vessel, ventricle):
    assert measure_vessel_length_mm(atlas.labels, vessel.label, ventricle.label) == pytest.approx(42, abs=7)


def test_atlas_wall_encloses_lv_except_at_valves(atlas):
    assert find_adjacent_labels(atlas.labels.values, LV) == {LV_WALL.label, LA.label, AORTA.label}


def test_atlas_structures_have_normal_connections(atlas):
    connections = {RA: (RV, SVC, IVC), TRUNK: (RV, BRANCHES), AORTA: (ARCH,), LA: (VEINS, APPENDAGE)}
    for structure, neighbors in connections.items():
        assert find_adjacent_labels(atlas.labels.values, structure) >= {neighbor.label for neighbor in neighbors}


def test_atlas_appendage_is_left_of_atrium_and_anterior_to_veins(atlas):
    points = compute_voxel_positions_3xn(atlas.labels.grid)
    appendage, atrium, veins = (
        points[:, atlas.labels.values == structure.label] for structure in (APPENDAGE, LA, VEINS)
    )
    assert appendage[0].mean() > atrium[0].mean() + 15
    assert appendage[1].mean() < veins[1].mean() - 10
    assert 0.25 < np.mean(veins[0] > atrium[0].mean()) < 0.75


def test_atlas_displacement_fields_do_not_fold(atlas):
    assert len(atlas.displacement_fields) > 20
    for field in atlas.displacement_fields:
        assert Warp(np.eye(3), np.zeros(3), field).compute_jacobian_determinants().min() > 0
