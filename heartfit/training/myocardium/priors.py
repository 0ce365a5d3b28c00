"""Learns the shape and thickness priors from models that were fitted to labels."""

from dataclasses import replace

import numpy as np

from heartfit.geometry.shape_model import ShapeModel, compute_principal_modes, fit_shape_model
from heartfit.myocardium.cmrep.atoms import Atoms
from heartfit.myocardium.cmrep.shape_prior import MedialPriors
from heartfit.myocardium.cmrep.solver import take_gauss_newton_step
from heartfit.myocardium.cmrep.template import IDEAL_LANDMARKS, build_ideal_heart
from heartfit.myocardium.cmrep.thickness_prior import ThicknessField, compute_radius_differences
from heartfit.myocardium.cmrep.validity import build_validity_terms

SHAPE_VARIANCE_FRACTION = 0.99
THICKNESS_VARIANCE_FRACTION = 0.95
# A small training set can underestimate a standard deviation by chance, so each has a lower bound.
MIN_DEVIATION_MM = 1.0
MIN_DIFFERENCE_DEVIATION_MM = 0.25
MIN_NOISE_MM = 0.25
IDEAL_AFFINE_DEVIATION = 0.15
IDEAL_DEVIATION_MM = 2.0
IDEAL_DIFFERENCE_DEVIATION_MM = 0.5
PROJECTION_PENALTY_WEIGHTS = np.geomspace(0.05, 10, 14)
PROJECTION_DAMPING = 0.1


def build_ideal_priors() -> MedialPriors:
    """Build the priors from which training starts: an idealized heart whose modes are the affine deformations."""
    skeleton, control_points = build_ideal_heart()
    point_count = len(control_points)
    positions = control_points[:, :3]
    centered = positions - positions.mean(axis=0)
    modes = np.array(
        [IDEAL_AFFINE_DEVIATION * np.outer(coordinates, axis) for coordinates in centered.T for axis in np.eye(3)]
    )
    _, differences_mm = compute_radius_differences(control_points, skeleton.control_edges)
    thickness = ThicknessField(
        mean=control_points[:, 3],
        deviation=np.full(point_count, IDEAL_DEVIATION_MM),
        difference_mean=differences_mm,
        difference_deviation=np.full(len(differences_mm), IDEAL_DIFFERENCE_DEVIATION_MM),
        modes=np.zeros((0, point_count)),
        noise_mm=np.array(IDEAL_DEVIATION_MM),
    )
    shape = ShapeModel(positions, modes)
    return _project_template(MedialPriors(skeleton, control_points, IDEAL_LANDMARKS, shape, thickness))


def learn_priors(previous_priors: MedialPriors, control_points: np.ndarray, landmarks: np.ndarray) -> MedialPriors:
    """Learn priors from fitted models.

    Args:
        previous_priors: Gives the skeleton.
        control_points: (cases, points, 4) in each case's heart coordinates, in mm.
        landmarks: (cases, 6, 3) in the same coordinates.
    """
    skeleton = previous_priors.skeleton
    shape = fit_shape_model(control_points[..., :3], SHAPE_VARIANCE_FRACTION)
    thickness = learn_thickness(control_points, skeleton.control_edges)
    template = np.column_stack([shape.mean, thickness.mean])
    return _project_template(MedialPriors(skeleton, template, landmarks.mean(axis=0), shape, thickness))


def learn_thickness(control_points: np.ndarray, edges: np.ndarray) -> ThicknessField:
    """Compute the statistics of the radii of (cases, points, 4) `control_points`, which (E, 2) `edges` connect."""
    radii_mm = control_points[..., 3]
    _, differences_mm = compute_radius_differences(control_points, edges)
    modes = compute_principal_modes(radii_mm - radii_mm.mean(axis=0), THICKNESS_VARIANCE_FRACTION)
    residual_variance = np.mean(radii_mm.var(axis=0, ddof=1) - np.sum(modes**2, axis=0))
    return ThicknessField(
        mean=radii_mm.mean(axis=0),
        deviation=np.maximum(radii_mm.std(axis=0), MIN_DEVIATION_MM),
        difference_mean=differences_mm.mean(axis=0),
        difference_deviation=np.maximum(differences_mm.std(axis=0), MIN_DIFFERENCE_DEVIATION_MM),
        modes=modes,
        noise_mm=np.sqrt(np.maximum(residual_variance, MIN_NOISE_MM**2)),
    )


def _project_template(priors: MedialPriors) -> MedialPriors:
    """Move the template to the nearest valid model. The mean of valid models is not necessarily valid."""
    atoms = Atoms(priors.skeleton, priors.template)
    no_shifts = np.zeros((0, 2))
    radius_terms = [
        (1.0, priors.thickness.build_unary_term(priors.lv_wall_indices)),
        (1.0, priors.compute_rv_wall_residuals),
    ]
    for penalty_weight in PROJECTION_PENALTY_WEIGHTS:
        terms = [*radius_terms, *build_validity_terms(atoms, penalty_weight)]
        atoms, _, _ = take_gauss_newton_step(
            atoms, no_shifts, terms, priors.gaussian, prior_weight=1, damping=PROJECTION_DAMPING
        )
    return replace(priors, template=atoms.control_points)
