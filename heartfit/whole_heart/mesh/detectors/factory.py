"""Builds the image boundary detector of each `MeshDetectorType`."""

from heartfit.options import MeshDetectorType, Modality
from heartfit.whole_heart.atlas.propagation import MovingImage
from heartfit.whole_heart.mesh.boundary_search import BoundaryScorer
from heartfit.whole_heart.mesh.detectors.boosted import BoostedBoundaryDetector
from heartfit.whole_heart.mesh.model import MeshModel


def build_boundary_detector(
    detector_type: MeshDetectorType, model: MeshModel, modality: Modality, image: MovingImage
) -> BoundaryScorer:
    """Build a detector for the normalized crop `image`, from the model's arrays for `modality`."""
    if detector_type == MeshDetectorType.SIMULATED_SEARCH:
        # Imported on demand: the default path does not load simulated search.
        from heartfit.whole_heart.mesh.detectors.simulated_search import SimulatedSearchDetector

        return SimulatedSearchDetector(model, modality, image)
    return BoostedBoundaryDetector(model, modality, image)
