"""The sites at which a whole heart's vessels, annuli and ostia are measured, and a user's own outlines of them."""

from dataclasses import dataclass
from enum import StrEnum

import numpy as np


class Site(StrEnum):
    """Where a cross section lies. The values are stored, and start the keys of the site's measurements."""

    AORTA_SINUS = "aorta_sinus"
    AORTA_JUNCTION = "aorta_junction"
    AORTA_ASCENDING = "aorta_ascending"
    AORTA_DESCENDING = "aorta_descending"
    AORTA_MAX = "aorta_max"
    AORTA = "aorta"
    TRUNK = "trunk"
    AORTIC_ANNULUS = "aortic_annulus"
    MITRAL_ANNULUS = "mitral_annulus"
    LAA_OSTIUM = "laa_ostium"
    RIGHT_SUPERIOR_VEIN = "right_superior_vein_ostium"
    RIGHT_ACCESSORY_VEIN = "right_accessory_vein_ostium"
    RIGHT_INFERIOR_VEIN = "right_inferior_vein_ostium"
    RIGHT_VEIN = "right_vein_ostium"
    LEFT_SUPERIOR_VEIN = "left_superior_vein_ostium"
    LEFT_ACCESSORY_VEIN = "left_accessory_vein_ostium"
    LEFT_INFERIOR_VEIN = "left_inferior_vein_ostium"
    LEFT_VEIN = "left_vein_ostium"


@dataclass(frozen=True, eq=False)
class Adjustment:
    """A user's line or curve, which replaces the one that the labels give at one site in one frame.

    Attributes:
        points: (2, 3) ends of a diameter, or (N, 3) control points of a closed curve, in LPS mm.
    """

    site: Site
    frame_index: int
    points: np.ndarray
