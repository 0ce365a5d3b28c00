import numpy as np
import pytest

from heartfit.myocardium.cmrep import validity
from heartfit.myocardium.cmrep.atoms import Atoms
from heartfit.myocardium.cmrep.jacobian import assemble_jacobian
from heartfit.myocardium.cmrep.skeleton import SHELLS
from heartfit.myocardium.fitting.deformation import build_shift_term
from heartfit.myocardium.fitting.extent import SliceExtent, build_apex_term, build_rim_term
from heartfit.myocardium.fitting.probes import build_likelihood_term, build_targets, sample_probes
from heartfit.structures import LV, RV

SLICE_POSITIONS_MM = np.arange(5.0, 60, 10)
EXTENT = SliceExtent(SLICE_POSITIONS_MM, dict.fromkeys(SHELLS, 0), dict.fromkeys(SHELLS, 4))
# These activate every penalty on a model that is still valid.
WIDE_MARGINS = validity.ValidityMargins(
    radius_mm=3, gradient_norm_squared=0.1, stretch=0.8, gap_mm=9, gap_search_radius_mm=14
)


def build_image_term(atoms, shifts):
    probes = sample_probes(atoms.get_shell(RV.label), shifts, SLICE_POSITIONS_MM, np.arange(len(SLICE_POSITIONS_MM)))
    offsets_mm = np.sin(probes.points[:, 0])
    return build_likelihood_term([build_targets(RV.label, probes, SLICE_POSITIONS_MM, offsets_mm, probes.lengths_mm)])


# Each takes the priors, the model and the shifts.
TERM_FACTORIES = {
    "radius": lambda *_: validity.compute_radius_residuals,
    "radius_gradient": lambda *_: validity.compute_gradient_residuals,
    "seam": lambda *_: validity.compute_seam_residuals,
    "folding": lambda *_: validity.compute_folding_residuals,
    "wall_gap": lambda priors, atoms, shifts: validity.build_wall_gap_term(atoms),
    "rv_wall": lambda priors, *_: priors.compute_rv_wall_residuals,
    "unary_thickness": lambda priors, *_: priors.thickness.build_unary_term(priors.lv_wall_indices),
    "pairwise_thickness": lambda priors, *_: priors.thickness.build_pairwise_term(priors.skeleton.control_edges),
    "pca_thickness": lambda priors, *_: priors.thickness.build_pca_term(priors.lv_wall_indices),
    "area": lambda priors, *_: priors.compute_area_residuals,
    "rim": lambda *_: build_rim_term(EXTENT),
    "apex": lambda *_: build_apex_term(EXTENT, LV.label),
    "shift": lambda priors, atoms, shifts: build_shift_term(2 * shifts),
    "likelihood": lambda priors, atoms, shifts: build_image_term(atoms, shifts),
}


@pytest.mark.parametrize("term_name", TERM_FACTORIES)
def test_assemble_jacobian_matches_finite_differences(priors, term_name, monkeypatch):
    monkeypatch.setattr(validity, "MARGINS", WIDE_MARGINS)
    rng = np.random.default_rng(1)
    atoms = Atoms(priors.skeleton, priors.template + rng.normal(0, 0.02, priors.template.shape))
    shifts = rng.normal(size=(len(SLICE_POSITIONS_MM), 2))
    control_size = atoms.control_points.size
    unknown_count = control_size + shifts.size
    term = TERM_FACTORIES[term_name](priors, atoms, shifts)
    residuals = term(atoms, shifts)
    term_blocks = [(1.0, len(residuals.values), residuals.compute_jacobian())]
    jacobian = assemble_jacobian(term_blocks, priors.skeleton, unknown_count, float)
    direction = 1e-6 * rng.normal(size=unknown_count)

    def compute_energy(displacement):
        displaced_atoms = Atoms(priors.skeleton, atoms.control_points + displacement[:control_size].reshape(-1, 4))
        return np.sum(term(displaced_atoms, shifts + displacement[control_size:].reshape(-1, 2)).values ** 2)

    assert compute_energy(np.zeros(unknown_count)) > 0
    expected = (compute_energy(direction) - compute_energy(-direction)) / 2
    assert 2 * residuals.values @ (jacobian @ direction) == pytest.approx(expected, rel=1e-3)
