from dataclasses import replace

import numpy as np

from heartfit.geometry.arrays import dot
from heartfit.geometry.heart_mesh import find_interface_triangles
from heartfit.image.filters import apply_gaussian_filter
from heartfit.image.volume import Volume
from heartfit.options import Modality
from heartfit.structures import LV, LV_WALL
from heartfit.training.whole_heart.mesh import detectors
from heartfit.whole_heart.atlas.propagation import MovingImage
from heartfit.whole_heart.mesh.boundary_search import BoundaryProbes, search_boundaries
from heartfit.whole_heart.mesh.detectors.boosted import STEPS_MM, BoostedBoundaryDetector


def test_train_boundary_detectors_recovers_a_displaced_boundary(mean_heart, monkeypatch):
    monkeypatch.setattr(detectors, "PROBES_PER_REGION", 150)
    monkeypatch.setattr(detectors, "STUMP_COUNT", 12)
    model, mesh, labels = mean_heart
    intensities = np.select([labels.values == LV_WALL.label, labels.values > 0], [0.5, 1.0], 0.2)
    image = Volume(apply_gaussian_filter(intensities, 0.7), labels.grid)
    sample = detectors.TrainingSample(image, mesh.points, np.ones(len(mesh.triangles), bool))
    trained_model = replace(model, arrays=detectors.train_boundary_detectors(model, Modality.CT, [sample]))
    endocardium = np.flatnonzero(find_interface_triangles(model.template.face_labels, LV.label, LV_WALL.label))
    probes = BoundaryProbes.from_mesh(mesh, endocardium, STEPS_MM[1], 4, 1)
    displaced_probes = replace(probes, centers=probes.centers - 3 * probes.normals)
    detector = BoostedBoundaryDetector(trained_model, Modality.CT, MovingImage(image))
    boundaries = search_boundaries(displaced_probes, detector, 0.4)
    assert np.median(np.abs(dot(boundaries.targets - probes.centers, probes.normals))) < 0.5
    assert np.median(boundaries.weights) > 0.3
