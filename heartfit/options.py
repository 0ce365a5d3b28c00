"""The options of both pipelines, shared by the command line, Python, batches and Slicer.

This module imports no numerical library, so that `heartfit --help` starts at once.
"""

import math
import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path
from typing import Any, ClassVar, Self

from heartfit.errors import InvalidOptionError

type PathName = str | os.PathLike[str]
type ProgressCallback = Callable[[str], None]
type Point = tuple[float, float, float]

LANDMARK_COUNT = 6
# Of a model for printing.
DEFAULT_SMOOTHING_MM = 1.5


def ignore_progress(message: str) -> None:
    """The default `ProgressCallback`."""


class Pipeline(StrEnum):
    """What makes a result. `LABELS` measures label maps that were made elsewhere."""

    MYOCARDIUM = "myocardium"
    WHOLE_HEART = "whole-heart"
    LABELS = "labels"


class Modality(StrEnum):
    """The imaging modality of a scan, which selects the shipped whole-heart models."""

    MRI = "mri"
    CT = "ct"


class ScanType(StrEnum):
    """A stack of thick short-axis slices, or a 3D scan."""

    STACK = "stack"
    VOLUME = "volume"


class ExportFormat(StrEnum):
    """A format in which a result's labels, surfaces or values are exported."""

    NIFTI = "nifti"
    STL = "stl"
    DICOM_SEG = "dicom-seg"
    DICOM_SR = "dicom-sr"

    @property
    def needs_dicom(self) -> bool:
        """Whether the format refers to the scan's DICOM images."""
        return self in (ExportFormat.DICOM_SEG, ExportFormat.DICOM_SR)


class MyocardiumMethod(StrEnum):
    """The appearance model that the medial model is fitted to: a 2D network, or boosted boundary detectors."""

    NETWORK = "network"
    ADABOOST = "adaboost"


class BaseConvention(StrEnum):
    """How a basal voxel counts: by its fraction on the ventricle's side of the valve plane, or whole."""

    PLANE = "plane"
    SLICES = "slices"


class PapillaryConvention(StrEnum):
    """What the papillary muscles and trabeculae count as."""

    CAVITY = "cavity"
    MASS = "mass"


class Sex(StrEnum):
    """The patient's sex, which selects the reference ranges."""

    MALE = "male"
    FEMALE = "female"


class ThicknessPriorType(StrEnum):
    """The prior on LV wall thickness: a Markov random field, principal components, or none."""

    MARKOV = "markov"
    PCA = "pca"
    NONE = "none"


class WholeHeartMethod(StrEnum):
    """How a whole heart is labeled.

    `NETWORK` runs a 3D network after atlas registration, and `MESH` fits a deformable mesh. The others propagate
    atlases: a single one (`SAPS`), several (`MAPS`), or a mean atlas along multiple paths (`MUPPS`).
    """

    NETWORK = "network"
    MESH = "mesh"
    SAPS = "saps"
    MAPS = "maps"
    MUPPS = "mupps"


class FusionRule(StrEnum):
    """How propagated labels are fused: by majority vote, by patch similarity, or by joint label fusion."""

    VOTE = "vote"
    PATCH = "patch"
    JOINT = "joint"


class SimilarityMetric(StrEnum):
    """The metric of the deformable registration: local correlation, or normalized mutual information."""

    CORRELATION = "correlation"
    NMI = "nmi"


class LocalizerType(StrEnum):
    """How the heart is found in a scan: by a generalized Hough transform, or by marginal space learning."""

    HOUGH = "hough"
    MSL = "msl"


class AppearanceCheck(StrEnum):
    """Whether the shipped appearance model checks a whole heart's labels."""

    SHIPPED = "shipped"
    NONE = "none"


class ShapePriorType(StrEnum):
    """The shape prior of `method='mesh'`: PCA, one of five enlargements of it, or sparse shape composition."""

    PCA = "pca"
    SCALING = "scaling"
    MOVEMENT = "movement"
    SMOOTHING = "smoothing"
    PARTITIONING = "partitioning"
    VIBRATION = "vibration"
    SPARSE = "sparse"


class MeshDetectorType(StrEnum):
    """The boundary detectors of `method='mesh'`: boosted classifiers, or those selected by simulated search."""

    BOOSTED = "boosted"
    SIMULATED_SEARCH = "simulated-search"


class ShapePhases(StrEnum):
    """The phases that a shape analysis covers."""

    ED = "ed"
    ES = "es"
    BOTH = "both"

    @property
    def phase_names(self) -> tuple[str, ...]:
        """The values of the single phases."""
        return ("ed", "es") if self is ShapePhases.BOTH else (self.value,)


def parse_choice[Choice: StrEnum](parameter: str, value: object, choices: type[Choice]) -> Choice:
    """Convert a string to a member of `choices`, or raise an `InvalidOptionError` that names `parameter`."""
    try:
        return choices(str(value))
    except ValueError:
        message = f"`{parameter}='{value}'` is not a valid choice. Choose from {', '.join(choices)}."
        raise InvalidOptionError(message, parameter) from None


@dataclass(frozen=True)
class CaseSelection:
    """Selects labeled cases in a directory.

    Attributes:
        mapping: Stored label values to HeartFit's.
        only: A regular expression that a case's name must contain.
        skip: A regular expression that a case's name must not contain.
        where: COLUMN=VALUE,... conditions on the directory's table of cases.
    """

    mapping: Mapping[int, int] | None = None
    only: str | None = None
    skip: str | None = None
    where: tuple[str, ...] = ()


@dataclass(frozen=True, kw_only=True)
class _PipelineOptions:
    """The options that both pipelines have. None selects an option's default.

    Attributes:
        frame: The index of the one frame to segment. If None, all frames.
        model: A model directory. If None, the shipped model.
        confirm_spacing: Accepts a spacing of 1 mm in a header without an origin.
    """

    frame: int | None = None
    model: Path | None = None
    confirm_spacing: bool = False

    @classmethod
    def parse(cls, **values: Any) -> Self:
        """Build options from values of any accepted type: strings for enums and paths, arrays for points."""
        return cls(**values)

    def __post_init__(self) -> None:
        self._convert("model", lambda _, value: Path(value))

    def _convert(self, parameter: str, convert: Callable[[str, Any], object]) -> None:
        """Replace a field by its validated form. An empty string counts as None."""
        value = getattr(self, parameter)
        is_unset = value is None or (isinstance(value, str) and not value)
        object.__setattr__(self, parameter, None if is_unset else convert(parameter, value))

    def _convert_choice(self, parameter: str, choices: type[StrEnum]) -> None:
        self._convert(parameter, lambda _, value: parse_choice(parameter, value, choices))

    def _convert_choice_or_path(self, parameter: str, choices: type[StrEnum]) -> None:
        self._convert(parameter, lambda _, value: choices(value) if value in choices else Path(value))

    def select_frames(self, frame_count: int) -> range:
        """Return the indices of the frames to segment in a scan of `frame_count` frames."""
        if self.frame is None:
            return range(frame_count)
        if not 0 <= self.frame < frame_count:
            message = f"`frame={self.frame}` is out of range: the image has frames 0 to {frame_count - 1}."
            raise InvalidOptionError(message, "frame")
        return range(self.frame, self.frame + 1)


@dataclass(frozen=True, kw_only=True)
class MyocardiumOptions(_PipelineOptions):
    """Validated options of the short-axis pipeline. `heartfit.segment_myocardium` describes each."""

    pipeline: ClassVar[Pipeline] = Pipeline.MYOCARDIUM
    scan_type: ClassVar[ScanType] = ScanType.STACK

    method: MyocardiumMethod | None = None
    thickness_prior: ThicknessPriorType | None = None
    landmarks: tuple[Point, ...] | None = None
    base: BaseConvention | None = None
    papillary: PapillaryConvention | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        self._convert_choice("method", MyocardiumMethod)
        self._convert_choice("thickness_prior", ThicknessPriorType)
        self._convert_choice("base", BaseConvention)
        self._convert_choice("papillary", PapillaryConvention)
        self._convert("landmarks", lambda name, value: parse_points(name, value, LANDMARK_COUNT))


@dataclass(frozen=True, kw_only=True)
class WholeHeartOptions(_PipelineOptions):
    """Validated options of the whole-heart pipeline. `heartfit.segment_whole_heart` describes each."""

    pipeline: ClassVar[Pipeline] = Pipeline.WHOLE_HEART
    scan_type: ClassVar[ScanType] = ScanType.VOLUME

    method: WholeHeartMethod | None = None
    point: Point | None = None
    box: tuple[Point, ...] | None = None
    fusion: FusionRule | None = None
    similarity: SimilarityMetric | None = None
    localizer: LocalizerType | Path | None = None
    appearance: AppearanceCheck | Path | None = None
    mesh_model: Path | None = None
    shape_prior: ShapePriorType | None = None
    detector: MeshDetectorType | None = None
    cases: CaseSelection | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        self._convert_choice("method", WholeHeartMethod)
        self._convert_choice("fusion", FusionRule)
        self._convert_choice("similarity", SimilarityMetric)
        self._convert_choice("shape_prior", ShapePriorType)
        self._convert_choice("detector", MeshDetectorType)
        self._convert_choice_or_path("localizer", LocalizerType)
        self._convert_choice_or_path("appearance", AppearanceCheck)
        self._convert("mesh_model", lambda _, value: Path(value))
        self._convert("point", lambda name, value: parse_points(name, value, 1)[0])
        self._convert("box", lambda name, value: parse_points(name, value, 2))
        self._convert("cases", lambda _, value: None if value == CaseSelection() else value)
        self._check_combinations()

    def _check_combinations(self) -> None:
        """Reject an option that the method would ignore, unless its value is the default."""
        if self.point and self.box:
            raise InvalidOptionError("`point` and `box` were both given. Give one of them.", "box")
        if self.cases and not self.model:
            message = "A selection of cases narrows a directory of labeled cases. Give that directory as `model`."
            raise InvalidOptionError(message, "cases")
        is_mesh = self.method is WholeHeartMethod.MESH
        for parameter, value in (("shape_prior", self.shape_prior), ("detector", self.detector)):
            if value and not is_mesh:
                raise InvalidOptionError(f"`{parameter}='{value}'` requires `method='mesh'`.", parameter)
        if is_mesh and self.similarity is SimilarityMetric.NMI:
            message = f"`method='mesh'` uses no similarity metric. Omit `similarity='{self.similarity}'`."
            raise InvalidOptionError(message, "similarity")
        if is_mesh or self.method is WholeHeartMethod.NETWORK:
            self.check_fusion_is_default()

    def check_fusion_is_default(self) -> None:
        """Raise `InvalidOptionError` if a fusion rule was chosen. For methods that fuse no atlases."""
        if self.fusion not in (None, FusionRule.JOINT):
            message = f"`fusion='{self.fusion}'` requires `method='mupps'` or `method='maps'`, which fuse atlases."
            raise InvalidOptionError(message, "fusion")


type SegmentationOptions = MyocardiumOptions | WholeHeartOptions


def parse_points(parameter: str, value: Any, point_count: int) -> tuple[Point, ...]:
    """Convert `point_count` rows of three numbers, or a flat sequence of them, to tuples."""
    try:
        rows = [list(_iterate_numbers(row)) for row in value]
    except (TypeError, ValueError):
        rows = []
    numbers = [number for row in rows for number in row]
    has_valid_shape = len(numbers) == 3 * point_count and {len(row) for row in rows} in ({1}, {3})
    if not has_valid_shape or not all(map(math.isfinite, numbers)):
        expected = (
            "three finite coordinates" if point_count == 1 else f"{point_count} points of three finite coordinates"
        )
        raise InvalidOptionError(f"`{parameter}` must be {expected} in LPS millimeters, got {value!r}.", parameter)
    return tuple(zip(numbers[0::3], numbers[1::3], numbers[2::3], strict=True))


def _iterate_numbers(row: Any) -> Iterator[float]:
    is_sequence = isinstance(row, Iterable) and not isinstance(row, str)
    return map(float, row if is_sequence else [row])
