"""The public data of the shipped whole-heart models: case lists, label conventions and readers.

`data_directory` has the subdirectories hvsmr, decathlon, ct, shapes/rodero and shapes/thorax.
"""

from collections.abc import Mapping
from pathlib import Path

from heartfit.image.volume import Volume
from heartfit.io.datasets.hvsmr import HVSMR_MAPPING
from heartfit.io.datasets.labeled_cases import LabeledCase
from heartfit.io.images import read_labels, read_scan
from heartfit.structures import (
    AORTA,
    APPENDAGE,
    ARCH,
    BRANCHES,
    IVC,
    LA,
    LV,
    LV_WALL,
    RA,
    RV,
    STRUCTURES,
    SVC,
    TRUNK,
    VEINS,
)
from heartfit.training.whole_heart.atlas.anatomy import close_ventricles
from heartfit.whole_heart.localization.cropping import extract_frame_volume

# Near-normal cases with an image. Models are scored on these.
HVSMR_SCORED_CASES = ("pat1", "pat2", "pat5", "pat6", "pat7")
# Training omits these. The shipped fine network predates that, and did learn from them.
HVSMR_MALFORMED_VALIDATION_CASES = ("pat9", "pat24", "pat28", "pat40", "pat44", "pat48", "pat55")
# The coarse network does not learn from these.
HVSMR_NORMAL_VALIDATION_CASES = ("pat2", "pat6")
# Near-normal and nearly adult, with every structure in the field of view. None has an image, so none is scored.
HVSMR_TEMPLATE_NUMBERS = (10, 12, 13, 14, 18, 19, 27)
HVSMR_DILATED_NUMBERS = (15, 17, 23, 29)
# The two left pulmonary veins and the appendage of this case are distinct.
HVSMR_LEFT_VEINS_NUMBER = 13
# HeartFit's labels that HVSMR merges with another structure or does not label.
TO_HVSMR_LABELS = {
    ARCH.label: AORTA.label,
    BRANCHES.label: TRUNK.label,
    VEINS.label: LA.label,
    APPENDAGE.label: LA.label,
    LV_WALL.label: 0,
}

DECATHLON_CASES = ("la_011", "la_017", "la_019", "la_021", "la_022", "la_023", "la_029", "la_030")
DECATHLON_MAPPING = {1: LA.label}
# The Decathlon labels only the left atrium, with its appendage and veins.
TO_DECATHLON_LABELS = {
    structure.label: LA.label if structure in (LA, APPENDAGE, VEINS) else 0 for structure in STRUCTURES
}

# The CTs with check points. Models are scored on these.
CT_SCORED_CASES = ("LUNGx-CT004", "QIN-LSC-0003", "QIN-LUNG-01-0007", "QIN-LUNG-01-0013")
CT_UNSCORED_CASES = ("LungCT-Diagnosis-R_168", "QIN-LSC-0014", "TCGA-BC-A3KF", "Pancreas-CT-CB_001")
# One has too little contrast for an atlas, and in the other a hernia displaces the heart.
CT_ATYPICAL_CASES = ("QIN-LSC-0009", "QIN-LSC-0064")
# The CTs of the atlas.
CT_CASES = (*CT_SCORED_CASES, *CT_UNSCORED_CASES)

RODERO_MAPPING = {1: LV_WALL.label, 2: LA.label, 3: LV.label, 4: RA.label, 5: RV.label, 6: AORTA.label}
LABELS_MISSING_IN_RODERO = tuple(structure.label for structure in (TRUNK, SVC, IVC, ARCH, VEINS, BRANCHES, APPENDAGE))


def get_hvsmr_case(data_directory: Path, name: str) -> LabeledCase:
    """Return the paths and the label mapping of an HVSMR case with an image, such as "pat1"."""
    return _get_case(data_directory / "hvsmr", name, HVSMR_MAPPING)


def get_decathlon_case(data_directory: Path, name: str) -> LabeledCase:
    """Return the paths and the label mapping of one of `DECATHLON_CASES`."""
    return _get_case(data_directory / "decathlon", name, DECATHLON_MAPPING)


def get_ct_path(data_directory: Path, name: str) -> Path:
    """Return the image file of one of `CT_CASES`."""
    return data_directory / "ct" / f"{name}.nii.gz"


def list_training_files(data_directory: Path) -> list[Path]:
    """Return the existing files that the shipped models depend on, in a fixed order."""
    patterns = ["hvsmr/*.nii.gz", "shapes/rodero/heart_*.nii.gz", "shapes/thorax/*.nii.gz", "shapes/thorax/labels.json"]
    patterns += [f"decathlon/{name}_*.nii.gz" for name in DECATHLON_CASES]
    patterns += [f"ct/{name}.nii.gz" for name in (*CT_CASES, *CT_ATYPICAL_CASES)]
    return [path for pattern in patterns for path in sorted(data_directory.glob(pattern))]


def read_volume(path: Path) -> Volume:
    """Read the first frame of an image, with its stored intensities."""
    return extract_frame_volume(read_scan(path), 0)


def read_case_image(case: LabeledCase) -> Volume:
    """Read the image of a case that has one, with its stored intensities."""
    assert case.image_path is not None
    return read_volume(case.image_path)


def read_case_labels(case: LabeledCase) -> Volume:
    """Read the label map of a case on its own grid, with HeartFit's label values."""
    return Volume(*read_labels(case.labels_path, case.mapping))


def read_hvsmr_blood_pools(data_directory: Path, name: str) -> Volume:
    """Read the labels as HVSMR's experts drew them: without papillary muscles and trabeculae."""
    return read_case_labels(get_hvsmr_case(data_directory, name))


def read_hvsmr_shape(data_directory: Path, case_number: int) -> Volume:
    """Read an HVSMR label map, with papillary muscles and trabeculae added to the ventricles."""
    return close_ventricles(read_hvsmr_blood_pools(data_directory, f"pat{case_number}"))


def read_rodero_shapes(data_directory: Path) -> list[Volume]:
    """Read the label maps of the Rodero hearts, sorted by file name."""
    paths = sorted(data_directory.glob("shapes/rodero/heart_*.nii.gz"))
    return [Volume(*read_labels(path, RODERO_MAPPING)) for path in paths]


def _get_case(directory: Path, name: str, mapping: Mapping[int, int]) -> LabeledCase:
    return LabeledCase(name, directory / f"{name}_image.nii.gz", directory / f"{name}_label.nii.gz", mapping)
