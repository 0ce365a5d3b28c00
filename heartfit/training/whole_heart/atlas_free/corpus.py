"""The training examples of the shipped atlas-free network, made from public data."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from heartfit.image.volume import Volume
from heartfit.io.datasets.labeled_cases import find_labeled_cases
from heartfit.options import CaseSelection, Modality, WholeHeartOptions
from heartfit.parallel import map_in_threads
from heartfit.training.whole_heart.atlas_free.examples import (
    ScanExample,
    ShapeExample,
    create_hvsmr_example,
    create_model_labeled_example,
    create_shape_example,
)
from heartfit.training.whole_heart.atlas_free.sampling import ExampleGroup
from heartfit.training.whole_heart.datasets import (
    CT_ATYPICAL_CASES,
    CT_UNSCORED_CASES,
    DECATHLON_CASES,
    HVSMR_MALFORMED_VALIDATION_CASES,
    HVSMR_NORMAL_VALIDATION_CASES,
    HVSMR_SCORED_CASES,
    get_ct_path,
    get_decathlon_case,
    get_hvsmr_case,
    read_case_image,
    read_case_labels,
    read_hvsmr_blood_pools,
    read_volume,
)
from heartfit.whole_heart.atlas.model import WholeHeartModel
from heartfit.whole_heart.atlas_method import compute_labels, propagate_atlases

CT_TRAINING_CASES = (*CT_UNSCORED_CASES, *CT_ATYPICAL_CASES)
ANATOMY_COUNT = 3


def list_hvsmr_training_cases(data_directory: Path, *categories: str) -> list[str]:
    """Return the names of the label maps outside both validation sets that the clinical table has in `categories`."""
    excluded_names = (*HVSMR_MALFORMED_VALIDATION_CASES, *HVSMR_NORMAL_VALIDATION_CASES)
    return [
        case.name
        for category in categories
        for case in find_labeled_cases(data_directory / "hvsmr", CaseSelection(where=(f"category={category}",)))
        if case.name not in excluded_names
    ]


def build_example_groups(data_directory: Path, models: Mapping[Modality, WholeHeartModel]) -> list[ExampleGroup]:
    """Create all examples. `models` have no coarse network, and label what the experts have not."""

    def label_scan(image: Volume, modality: Modality) -> Volume:
        propagation = propagate_atlases(image, models[modality], WholeHeartOptions())
        return Volume(compute_labels(propagation, image.grid)[0], image.grid)

    def create_hvsmr_scan(name: str) -> ScanExample:
        case = get_hvsmr_case(data_directory, name)
        image = read_case_image(case)
        model_labels = label_scan(image, Modality.MRI) if name in HVSMR_SCORED_CASES else None
        return create_hvsmr_example(image, read_case_labels(case), model_labels)

    def create_hvsmr_scans(names: Sequence[str]) -> list[ScanExample]:
        names_with_image = {case.name for case in find_labeled_cases(data_directory / "hvsmr") if case.image_path}
        return map_in_threads(create_hvsmr_scan, [name for name in names if name in names_with_image])

    def create_decathlon_scan(name: str) -> ScanExample:
        case = get_decathlon_case(data_directory, name)
        image = read_case_image(case)
        return create_model_labeled_example(
            image, label_scan(image, Modality.MRI), Modality.MRI, read_case_labels(case)
        )

    def create_ct_scan(name: str) -> ScanExample:
        image = read_volume(get_ct_path(data_directory, name))
        return create_model_labeled_example(image, label_scan(image, Modality.CT), Modality.CT)

    def create_shape(name: str) -> ShapeExample:
        seed = int(name.removeprefix("pat"))
        return create_shape_example(read_hvsmr_blood_pools(data_directory, name), ANATOMY_COUNT, seed)

    severe_names = list_hvsmr_training_cases(data_directory, "severe")
    mild_names = list_hvsmr_training_cases(data_directory, "mild", "moderate")
    severe_shapes, mild_shapes = map_in_threads(create_shape, severe_names), map_in_threads(create_shape, mild_names)
    return [
        ExampleGroup(create_hvsmr_scans(severe_names), Modality.MRI, weight=0.27, mirror_probability=0.35),
        ExampleGroup(create_hvsmr_scans(mild_names), Modality.MRI, weight=0.15, mirror_probability=0.12),
        ExampleGroup(
            map_in_threads(create_decathlon_scan, DECATHLON_CASES), Modality.MRI, weight=0.12, mirror_probability=0.05
        ),
        ExampleGroup(
            map_in_threads(create_ct_scan, CT_TRAINING_CASES), Modality.CT, weight=0.09, mirror_probability=0.05
        ),
        ExampleGroup(severe_shapes, Modality.MRI, weight=0.12, mirror_probability=0.35),
        ExampleGroup(mild_shapes, Modality.MRI, weight=0.07, mirror_probability=0.12),
        ExampleGroup(severe_shapes, Modality.CT, weight=0.08, mirror_probability=0.35),
        ExampleGroup(mild_shapes, Modality.CT, weight=0.1, mirror_probability=0.08),
    ]
