"""The training examples of the shipped whole-heart network, made from public data."""

from collections.abc import Mapping, Sequence
from enum import StrEnum, auto
from functools import partial
from itertools import chain
from pathlib import Path

import numpy as np

from heartfit.image.volume import Volume
from heartfit.io.datasets.labeled_cases import find_labeled_cases
from heartfit.options import Modality
from heartfit.parallel import map_in_threads
from heartfit.training.whole_heart.atlas.anatomy import close_ventricles
from heartfit.training.whole_heart.datasets import (
    CT_UNSCORED_CASES,
    DECATHLON_CASES,
    HVSMR_DILATED_NUMBERS,
    HVSMR_MALFORMED_VALIDATION_CASES,
    HVSMR_SCORED_CASES,
    HVSMR_TEMPLATE_NUMBERS,
    get_ct_path,
    get_decathlon_case,
    get_hvsmr_case,
    read_case_image,
    read_case_labels,
    read_hvsmr_blood_pools,
    read_volume,
)
from heartfit.training.whole_heart.model_labeling import fit_atlas_to_scan
from heartfit.training.whole_heart.network.examples import (
    NetworkExample,
    create_labeled_example,
    create_model_labeled_example,
)
from heartfit.training.whole_heart.network.synthesis import extract_background_images, synthesize_examples
from heartfit.whole_heart.atlas.atlas import Atlas

# The near-normal HVSMR label maps. CT and MRI are synthesized from these, and CT also from the malformed ones.
SHAPE_CASE_NUMBERS = (*HVSMR_TEMPLATE_NUMBERS, *HVSMR_DILATED_NUMBERS, 11, 26)
# Synthetic anatomies per label map.
ANATOMY_COUNT = 6
MALFORMED_ANATOMY_COUNT = 1
# Malformed, but as mature as the near-normal cases, and scanned in the same way.
HVSMR_MATURE_CASES = ("pat0", "pat3")
# Malformed, but so mildly that the atlas can be registered to them.
HVSMR_REGISTERED_CASES = ("pat0", "pat25")


class ExampleGroup(StrEnum):
    """The source of an example. The first four are from HVSMR."""

    INFANT = auto()
    MATURE = auto()
    REGISTERED = auto()
    NEAR_NORMAL = auto()
    DECATHLON = auto()
    CT = auto()
    SYNTHETIC_MRI = auto()
    SYNTHETIC_CT = auto()
    MALFORMED_CT = auto()


type Corpus = dict[ExampleGroup, list[NetworkExample]]


def build_unscored_corpus(data_directory: Path, atlases: Mapping[Modality, Atlas]) -> Corpus:
    """Return all groups but `NEAR_NORMAL`. If `atlases` use no scored scan, neither does the corpus."""
    mri_atlas = atlases[Modality.MRI]
    decathlon_cases = [get_decathlon_case(data_directory, name) for name in DECATHLON_CASES]
    mri_scans = [read_case_image(case) for case in decathlon_cases]
    ct_scans = [read_volume(get_ct_path(data_directory, name)) for name in CT_UNSCORED_CASES]
    mri_fits = map_in_threads(partial(fit_atlas_to_scan, mri_atlas, Modality.MRI), mri_scans)
    ct_fits = map_in_threads(partial(fit_atlas_to_scan, atlases[Modality.CT], Modality.CT), ct_scans)
    ct_background = extract_background_images(ct_fits, Modality.CT)
    backgrounds = [extract_background_images(mri_fits, Modality.MRI), ct_background]

    def synthesize_case(case_number: int) -> list[NetworkExample]:
        lumen = read_hvsmr_blood_pools(data_directory, f"pat{case_number}")
        return synthesize_examples(lumen, backgrounds, ANATOMY_COUNT, np.random.default_rng(case_number))

    def synthesize_malformed_case(name: str) -> list[NetworkExample]:
        rng = np.random.default_rng(int(name.removeprefix("pat")))
        lumen = read_hvsmr_blood_pools(data_directory, name)
        return synthesize_examples(lumen, [ct_background], MALFORMED_ANATOMY_COUNT, rng, is_malformed=True)

    def create_hvsmr_examples(names: Sequence[str], atlas: Atlas | None) -> list[NetworkExample]:
        return map_in_threads(partial(create_hvsmr_example, data_directory, atlas=atlas), names)

    synthetic = list(chain(*map_in_threads(synthesize_case, SHAPE_CASE_NUMBERS)))
    scored_names = (*HVSMR_SCORED_CASES, *HVSMR_MALFORMED_VALIDATION_CASES)
    cases = [case for case in find_labeled_cases(data_directory / "hvsmr") if case.name not in scored_names]
    infant_names = [case.name for case in cases if case.image_path and case.name not in HVSMR_MATURE_CASES]
    malformed_names = [case.name for case in cases if int(case.name.removeprefix("pat")) not in SHAPE_CASE_NUMBERS]
    return {
        ExampleGroup.INFANT: create_hvsmr_examples(infant_names, None),
        ExampleGroup.MATURE: create_hvsmr_examples(HVSMR_MATURE_CASES, None),
        ExampleGroup.REGISTERED: create_hvsmr_examples(HVSMR_REGISTERED_CASES, mri_atlas),
        ExampleGroup.DECATHLON: [
            create_labeled_example(scan, read_case_labels(case), Modality.MRI, registration)
            for case, scan, (_, registration) in zip(decathlon_cases, mri_scans, mri_fits, strict=True)
        ],
        ExampleGroup.CT: [
            create_model_labeled_example(scan, Modality.CT, registration)
            for scan, (_, registration) in zip(ct_scans, ct_fits, strict=True)
        ],
        ExampleGroup.SYNTHETIC_MRI: [example for example in synthetic if example.modality == Modality.MRI],
        ExampleGroup.SYNTHETIC_CT: [example for example in synthetic if example.modality == Modality.CT],
        ExampleGroup.MALFORMED_CT: list(chain(*map_in_threads(synthesize_malformed_case, malformed_names))),
    }


def create_hvsmr_example(data_directory: Path, name: str, atlas: Atlas | None) -> NetworkExample:
    """Create the example of an HVSMR case. Without `atlas`, its prediction is simulated from the labels."""
    case = get_hvsmr_case(data_directory, name)
    scan = read_case_image(case)
    registration = fit_atlas_to_scan(atlas, Modality.MRI, scan)[1] if atlas else None
    return create_labeled_example(scan, close_ventricles(read_case_labels(case)), Modality.MRI, registration)


def create_ct_examples(data_directory: Path, names: Sequence[str], atlas: Atlas) -> list[NetworkExample]:
    """Create a model-labeled example of each named CT."""

    def create_example(scan: Volume) -> NetworkExample:
        _, registration = fit_atlas_to_scan(atlas, Modality.CT, scan)
        return create_model_labeled_example(scan, Modality.CT, registration)

    return map_in_threads(create_example, [read_volume(get_ct_path(data_directory, name)) for name in names])
