"""The one table of labels, names, colors and SNOMED CT codes."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Structure:
    """An anatomical structure.

    Attributes:
        label: Its value in label maps.
        key: Its identifier in file names, segment IDs and measurement keys.
        name: Its display name.
        color: 8-bit RGB.
        code: The SNOMED CT (value, meaning) of its type.
        region: The SNOMED CT (value, meaning) of its anatomic region, where `code` does not imply one.
    """

    label: int
    key: str
    name: str
    color: tuple[int, int, int]
    code: tuple[str, str]
    region: tuple[str, str] | None = None


LV = Structure(1, "lv", "LV cavity", (220, 60, 60), ("87878005", "Left ventricle"))
RV = Structure(2, "rv", "RV cavity", (70, 130, 230), ("53085002", "Right ventricle"))
LA = Structure(3, "la", "Left atrium", (240, 150, 60), ("82471001", "Left atrium"))
RA = Structure(4, "ra", "Right atrium", (80, 205, 220), ("73829009", "Right atrium"))
LV_WALL = Structure(5, "lv_wall", "LV myocardium", (90, 200, 110), ("49848007", "Left Ventricle Myocardium"))
AORTA = Structure(6, "aorta", "Ascending aorta", (240, 220, 70), ("54247002", "Ascending aorta"))
TRUNK = Structure(7, "trunk", "Pulmonary trunk", (160, 100, 225), ("45341000", "Trunk of pulmonary artery"))
RV_WALL = Structure(8, "rv_wall", "RV free wall (assumed)", (200, 190, 140), ("74281007", "Myocardium"), RV.code)
SVC = Structure(9, "svc", "Superior vena cava", (40, 150, 150), ("48345005", "Superior vena cava"))
IVC = Structure(10, "ivc", "Inferior vena cava", (50, 95, 150), ("64131007", "Inferior vena cava"))
ARCH = Structure(11, "arch", "Aortic arch and descending aorta", (185, 165, 50), ("113262008", "Thoracic aorta"))
VEINS = Structure(12, "veins", "Pulmonary veins", (245, 160, 170), ("122972007", "Pulmonary vein"))
BRANCHES = Structure(13, "branches", "Pulmonary branches", (205, 165, 240), ("81040000", "Pulmonary artery"))
APPENDAGE = Structure(14, "laa", "Left atrial appendage", (180, 95, 40), ("33626005", "Left auricular appendage"))

STRUCTURES = (LV, RV, LA, RA, LV_WALL, AORTA, TRUNK, RV_WALL, SVC, IVC, ARCH, VEINS, BRANCHES, APPENDAGE)
CHAMBERS = (LV, RV, LA, RA)
SHORT_AXIS_STRUCTURES = (LV, RV, LV_WALL, RV_WALL)
# The structures that a short-axis stack shows well enough to measure.
SHORT_AXIS_MEASURED_STRUCTURES = (LV, RV, LV_WALL)
# Sequences of structures that blood passes through in a normal heart.
BLOOD_FLOW_PATHS = (
    (VEINS, LA, LV, AORTA, ARCH),
    (APPENDAGE, LA),
    (SVC, RA, RV, TRUNK, BRANCHES),
    (IVC, RA),
)
BLOOD_STRUCTURES = frozenset(structure for path in BLOOD_FLOW_PATHS for structure in path)


def get_structure(label: int) -> Structure:
    """Return the structure of a label value. A value beyond the table, from a user's atlas, gets a generic one."""
    if label <= len(STRUCTURES):
        return STRUCTURES[label - 1]
    red, green, blue = (80 + label * prime % 160 for prime in (67, 103, 151))
    return Structure(label, f"label_{label}", f"Label {label}", (red, green, blue), ("85756007", "Tissue"))
