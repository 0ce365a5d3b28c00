"""HeartFit segments the heart in seconds on an ordinary CPU. It is for research, and not a medical device."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from heartfit.api.cross_sections import *  # noqa: F403
    from heartfit.api.editing import *  # noqa: F403
    from heartfit.api.labels import *  # noqa: F403
    from heartfit.api.long_axis import *  # noqa: F403
    from heartfit.api.printing import *  # noqa: F403
    from heartfit.api.questions import *  # noqa: F403
    from heartfit.api.relabeling import *  # noqa: F403
    from heartfit.api.reslicing import *  # noqa: F403
    from heartfit.api.results import *  # noqa: F403
    from heartfit.api.segmentation import *  # noqa: F403
    from heartfit.api.shapes import *  # noqa: F403
    from heartfit.errors import *  # noqa: F403
    from heartfit.image.scan import Scan as Scan
    from heartfit.result.corrections import *  # noqa: F403
    from heartfit.result.frame import Frame as Frame
    from heartfit.result.result import Result as Result

__version__ = "0.2.0"

_PUBLIC_NAMES_BY_MODULE = {
    "api.segmentation": ("propose_landmarks", "segment_myocardium", "segment_whole_heart"),
    "api.labels": ("from_labels",),
    "api.editing": ("correct", "corrections_of", "refit_to_labels", "with_base", "with_wall_thickness"),
    "api.cross_sections": ("compute_cross_sections", "with_cross_section"),
    "api.relabeling": ("relabel_chamber",),
    "api.long_axis": ("with_hinges",),
    "api.results": ("accept", "load", "measure", "save", "with_details", "with_labels"),
    "api.questions": ("answer_question", "find_questions"),
    "api.printing": ("Cast", "cast"),
    "api.reslicing": ("Resliced", "planes", "reslice", "save_planes"),
    "api.shapes": ("analyze_shapes",),
    "image.scan": ("Scan",),
    "result.corrections": ("Corrections", "Pin"),
    "result.frame": ("Frame",),
    "result.result": ("Result",),
    "errors": (
        "AmbiguousSeriesError",
        "FitError",
        "InputError",
        "InvalidOptionError",
        "LandmarkError",
        "ModelError",
        "NoHeartError",
        "OutputExistsError",
        "StoredDataError",
    ),
}
_MODULE_BY_NAME = {name: module for module, names in _PUBLIC_NAMES_BY_MODULE.items() for name in names}


def __getattr__(name: str) -> object:
    # Deferred, so that `heartfit --help` does not wait for scipy, SimpleITK and VTK.
    if name not in _MODULE_BY_NAME:
        raise AttributeError(f"module 'heartfit' has no attribute '{name}'")
    return getattr(import_module(f"heartfit.{_MODULE_BY_NAME[name]}"), name)


def __dir__() -> list[str]:
    return ["__version__", *_MODULE_BY_NAME]
