"""The six landmarks that initialize a short-axis fit. They are passed as a (6, 3) array in this order."""

LANDMARK_NAMES = (
    "Anterior insertion",
    "Inferior insertion",
    "Septum",
    "LV free wall",
    "RV free wall",
    "Apex",
)
ANTERIOR, INFERIOR, SEPTUM, LV_FREE_WALL, RV_FREE_WALL, APEX = range(len(LANDMARK_NAMES))
