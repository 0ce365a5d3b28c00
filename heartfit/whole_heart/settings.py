"""The tuning constants of whole-heart segmentation. The user's choices are in `heartfit.options.WholeHeartOptions`.

Lengths are in atlas voxels, which scale with the heart (about 2.6 mm in an adult), so that they apply at any age.
A stride is a multiple of that voxel. A heart's size is the edge length of a cube with its labeled volume.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field

from heartfit.options import Modality, SimilarityMetric


@dataclass(frozen=True)
class DiscreteSearchStage:
    """One discrete displacement search, in steps of `stride`, up to `radius` steps along each axis."""

    stride: float
    radius: int


@dataclass(frozen=True)
class FreeFormStage:
    """One free-form deformation on voxels of `stride`, with a control point every `spacing` of those voxels."""

    stride: float
    spacing: float
    evaluation_count: int = 10
    bending_weight: float = 0.025


@dataclass(frozen=True, kw_only=True)
class WholeHeartSettings:
    """The tuning constants of each stage.

    Attributes:
        size_range_mm: The smallest and the largest heart size that localization considers.
        size_ratio: The ratio of consecutive sizes in the Hough transform.
        localization_atlas_count: The number of atlases of a pool that localize the heart.
        pose_count: The number of Hough peaks from which an affine registration starts.
        max_rotation_degrees: Affine registrations that rotate the atlas by this angle or more are rejected.
        coarse_stride: The stride of localization and of the affine and locally affine stages.
        window_voxels: The window of the local correlation in free-form deformation.
        fused_atlas_count: The number of atlases that MAPS deforms and fuses.
        fused_path_count: The number of displacement fields (paths) from which MUPPS starts.
        fusion_stride: The stride of the crop on which labels are computed.
        patch_voxels: The Gaussian sigma of a fusion patch, in voxels of `fusion_stride`.
        sharpening_strength: The exponent of the intensity likelihood after fusion; 0 disables it.
        boundary_refinement_strength: The weight of full-resolution intensities after the network; 0 disables it.
        min_similarity: The local correlation of atlas and scan below which no heart is reported.
        good_similarity: The local correlation below which a result has a warning.
        noise_allowance: The similarity that one image's noise costs. A mean of N images loses 1/N of it.
        hint_allowance: The amount by which a `point` or `box` lowers `min_similarity`, so that a severely malformed
            heart gets a result.
    """

    # Localization and affine registration
    size_range_mm: tuple[float, float] = (30.0, 125.0)
    size_ratio: float = 1.15
    localization_atlas_count: int = 2
    pose_count: int = 4
    max_rotation_degrees: float = 40.0
    coarse_stride: float = 2.8
    affine_evaluation_count: int = 20
    affine_prior_weight: float = 0.1
    affine_similarity: SimilarityMetric = SimilarityMetric.NMI

    # Locally affine registration
    locally_affine_stage_count: int = 3
    locally_affine_evaluation_count: int = 5
    locally_affine_prior_weight: float = 2.0

    # Deformable registration
    discrete_search_stages: tuple[DiscreteSearchStage, ...] = (
        DiscreteSearchStage(stride=2.8, radius=3),
        DiscreteSearchStage(stride=2.0, radius=2),
    )
    free_form_stages: tuple[FreeFormStage, ...] = (
        FreeFormStage(stride=1.0, spacing=5.0),
        FreeFormStage(stride=1.0, spacing=3.5),
    )
    window_voxels: float = 2.0

    # Labeling
    fused_atlas_count: int = 6
    fused_path_count: int = 4
    fusion_stride: float = 0.65
    patch_voxels: float = 1.5
    sharpening_strength: float = 1.0
    boundary_refinement_strength: float = 5.0

    # Quality control
    min_similarity: Mapping[Modality, float] = field(default_factory=lambda: {Modality.MRI: 0.735, Modality.CT: 0.74})
    good_similarity: Mapping[Modality, float] = field(default_factory=lambda: {Modality.MRI: 0.83, Modality.CT: 0.82})
    noise_allowance: float = 0.04
    hint_allowance: float = 0.05


DEFAULT_SETTINGS = WholeHeartSettings()
