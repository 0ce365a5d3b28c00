"""Annotates scans with the mesh, as training samples for the boundary detectors."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from heartfit.geometry.mesh import Mesh
from heartfit.image.interpolation import compute_voxel_positions_3xn
from heartfit.image.volume import Volume
from heartfit.io.datasets.labeled_cases import LabeledCase
from heartfit.options import Modality
from heartfit.structures import APPENDAGE, LA, LV_WALL, VEINS
from heartfit.training.whole_heart.atlas.anatomy import close_ventricles
from heartfit.training.whole_heart.datasets import TO_HVSMR_LABELS, read_case_image, read_case_labels
from heartfit.training.whole_heart.mesh.detectors import TrainingSample
from heartfit.training.whole_heart.mesh.shapes import fit_template_to_labels
from heartfit.training.whole_heart.model_labeling import SAPS_OPTIONS, THOROUGH_SETTINGS, UNFINISHED_IDENTITY
from heartfit.training.whole_heart.network.examples import BLOOD_POOL_SIZE_FRACTION, build_example_grid
from heartfit.training.whole_heart.network.synthesis import BackgroundImages, synthesize_examples
from heartfit.whole_heart.atlas.atlas import VOXELS_PER_HEART_SIZE, Atlas, compute_heart_size_mm
from heartfit.whole_heart.atlas.model import STORED_STRIDE, WholeHeartModel
from heartfit.whole_heart.atlas_method import compute_labels, propagate_atlases
from heartfit.whole_heart.labeling.network import NETWORK_CLASSES
from heartfit.whole_heart.mesh.boundary_search import BoundaryProbes, search_boundaries
from heartfit.whole_heart.mesh.label_fit import LabelBoundaryDetector
from heartfit.whole_heart.mesh.model import MeshTemplate
from heartfit.whole_heart.normalization import normalize_intensities
from heartfit.whole_heart.settings import WholeHeartSettings

# Synthetic anatomies per label map.
SYNTHETIC_ANATOMY_COUNT = 2
# A synthetic example has HVSMR's structures and the LV wall.
TO_SYNTHETIC_LABELS = {label: target for label, target in TO_HVSMR_LABELS.items() if label != LV_WALL.label}
# A triangle is reliable if a boundary search of one such step to either side finds its boundary with this weight.
RELIABILITY_STEP_MM = 1.0
MIN_RELIABLE_WEIGHT = 0.3


@dataclass(frozen=True, eq=False)
class MeshAnnotator:
    """Fits the mesh template to scans, by their labels.

    Attributes:
        template: The mesh's topology.
        points: (N, 3) positions of the template's points in `anatomy`, in mm.
        anatomy: The anatomical template, as an atlas without intensities.
    """

    template: MeshTemplate
    points: np.ndarray
    anatomy: Atlas

    def annotate_labeled_scan(self, image: Volume, labels: Volume, to_case_labels: Mapping[int, int]) -> TrainingSample:
        """Annotate a normalized image. `to_case_labels` maps the template's label values to those of `labels`."""
        points = fit_template_to_labels(self.template, self.points, self.anatomy, labels, to_case_labels)
        mesh = Mesh(points, self.template.triangles)
        probes = BoundaryProbes.from_mesh(mesh, np.arange(len(mesh.triangles)), RELIABILITY_STEP_MM, 1, 1)
        mapping = {label: to_case_labels.get(label, label) for label in self.anatomy.label_values}
        detector = LabelBoundaryDetector.from_labels(labels, self.template.face_labels, mapping)
        is_on_boundary = search_boundaries(probes, detector, 0).weights > MIN_RELIABLE_WEIGHT
        return TrainingSample(image, points, is_on_boundary & image.contains_points_3xn(probes.centers.T))

    def annotate_with_atlas(
        self, scan: Volume, atlas: Atlas, modality: Modality, atrium_mask: np.ndarray | None
    ) -> TrainingSample:
        """Annotate a model-labeled scan. If given, an expert's `atrium_mask` replaces the atlas's left atrium."""
        model = WholeHeartModel(UNFINISHED_IDENTITY, modality, (atlas,))
        propagation = propagate_atlases(scan, model, SAPS_OPTIONS, THOROUGH_SETTINGS)
        labels, _ = compute_labels(propagation, scan.grid, THOROUGH_SETTINGS)
        crop = propagation.localization.moving_image.image
        image = Volume(crop.values, replace(crop.grid, origin=crop.grid.origin + propagation.localization.origin))
        to_case_labels = {}
        if atrium_mask is not None:
            labels[np.isin(labels, (LA.label, VEINS.label))] = 0
            labels[atrium_mask | (labels == APPENDAGE.label)] = LA.label
            to_case_labels = {VEINS.label: LA.label, APPENDAGE.label: LA.label}
        return self.annotate_labeled_scan(image, Volume(labels, scan.grid), to_case_labels)

    def annotate_hvsmr_case(self, case: LabeledCase) -> TrainingSample:
        """Annotate an HVSMR scan by its experts' labels."""
        labels = close_ventricles(read_case_labels(case))
        size_mm = compute_heart_size_mm(labels)
        spacing_mm = WholeHeartSettings.fusion_stride * size_mm / BLOOD_POOL_SIZE_FRACTION / VOXELS_PER_HEART_SIZE
        scan = read_case_image(case).downsample(spacing_mm)
        blood_mask = labels.sample_nearest_3xn(compute_voxel_positions_3xn(scan.grid)) > 0
        image = normalize_intensities(scan, Modality.MRI, scan.values[blood_mask])
        return self.annotate_labeled_scan(image, labels, TO_HVSMR_LABELS)

    def synthesize_samples(
        self, lumen: Volume, backgrounds: Sequence[BackgroundImages], seed: int
    ) -> Iterator[tuple[Modality, TrainingSample]]:
        """Yield annotated synthetic scans of one HVSMR label map, each with its modality."""
        grid = build_example_grid(close_ventricles(lumen))
        spacing_mm = grid.spacing[0] * WholeHeartSettings.fusion_stride / STORED_STRIDE
        class_to_label = np.array([0, *(structures[0].label for structures in NETWORK_CLASSES)], np.uint8)
        samples_by_anatomy: dict[bytes, TrainingSample] = {}
        for example in synthesize_examples(lumen, backgrounds, SYNTHETIC_ANATOMY_COUNT, np.random.default_rng(seed)):
            image = Volume(example.image.astype(np.float32), grid).downsample(spacing_mm)
            anatomy_key = example.allowed_classes.tobytes()
            if anatomy_key not in samples_by_anatomy:
                # Each voxel of a synthetic example has exactly one class bit.
                classes = np.log2(example.allowed_classes).round().astype(int)
                labels = Volume(class_to_label[classes], grid)
                samples_by_anatomy[anatomy_key] = self.annotate_labeled_scan(image, labels, TO_SYNTHETIC_LABELS)
            yield example.modality, replace(samples_by_anatomy[anatomy_key], image=image)
