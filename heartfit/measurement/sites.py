"""The table of the sites at which cross sections are measured: their names, quantities and structures."""

import math
from dataclasses import dataclass
from enum import Enum, auto

from heartfit.result.adjustments import Site
from heartfit.structures import AORTA, APPENDAGE, ARCH, LA, LV, TRUNK, VEINS, Structure

MAX_POSITION_KEY = "aorta_max_position"
# On 5 mm slices of phantoms, the aorta's diameters err by up to 2 mm, but the areas of orifices by up to 16 %.
MAX_LEVEL_SPACING_MM = 5.5
MAX_ORIFICE_SPACING_MM = 3.5


class Quantity(Enum):
    """What is measured of a line or of a closed curve."""

    LINE_LENGTH = auto()
    # That of a circle with the curve's area.
    EQUIVALENT_DIAMETER = auto()
    LONGEST_DIAMETER = auto()
    AREA = auto()
    PERIMETER = auto()

    @property
    def noun(self) -> str:
        """The last word of a measurement's key and name."""
        return {Quantity.AREA: "area", Quantity.PERIMETER: "perimeter"}.get(self, "diameter")

    @property
    def unit(self) -> str:
        """The unit, in ASCII."""
        return "mm2" if self is Quantity.AREA else "mm"


@dataclass(frozen=True)
class SiteDefinition:
    """What is measured at a site.

    Attributes:
        name: The display name, which the quantity's noun follows.
        quantities: Each gives one measurement.
        structures: Those whose labels the values depend on. A result without the first does not have the site.
        max_spacing_mm: The values are withheld if a voxel is longer than this.
    """

    name: str
    quantities: tuple[Quantity, ...]
    structures: tuple[Structure, ...]
    max_spacing_mm: float = MAX_ORIFICE_SPACING_MM

    @property
    def is_line(self) -> bool:
        """Whether the site is measured by a line, and not by a closed curve."""
        return Quantity.LINE_LENGTH in self.quantities


_LINE = (Quantity.LINE_LENGTH,)
_VESSEL = (Quantity.EQUIVALENT_DIAMETER,)
_ANNULUS = (Quantity.AREA, Quantity.PERIMETER)
_OSTIUM = (Quantity.LONGEST_DIAMETER, Quantity.AREA)

# By side, then by the number of ostia on that side: the sites of the two largest from superior to inferior, and
# then that of the smallest.
RIGHT_VEIN_SITES = {
    1: (Site.RIGHT_VEIN,),
    2: (Site.RIGHT_SUPERIOR_VEIN, Site.RIGHT_INFERIOR_VEIN),
    3: (Site.RIGHT_SUPERIOR_VEIN, Site.RIGHT_INFERIOR_VEIN, Site.RIGHT_ACCESSORY_VEIN),
}
LEFT_VEIN_SITES = {
    1: (Site.LEFT_VEIN,),
    2: (Site.LEFT_SUPERIOR_VEIN, Site.LEFT_INFERIOR_VEIN),
    3: (Site.LEFT_SUPERIOR_VEIN, Site.LEFT_INFERIOR_VEIN, Site.LEFT_ACCESSORY_VEIN),
}

SITE_DEFINITIONS = {
    Site.AORTA_SINUS: SiteDefinition("Aortic sinus", _LINE, (AORTA, LV), MAX_LEVEL_SPACING_MM),
    Site.AORTA_JUNCTION: SiteDefinition("Sinotubular junction", _LINE, (AORTA, LV), MAX_LEVEL_SPACING_MM),
    Site.AORTA_ASCENDING: SiteDefinition("Mid-ascending aorta", _LINE, (AORTA,), MAX_LEVEL_SPACING_MM),
    Site.AORTA_DESCENDING: SiteDefinition("Mid-descending aorta", _LINE, (ARCH,), MAX_LEVEL_SPACING_MM),
    Site.AORTA_MAX: SiteDefinition("Largest aortic", _LINE, (AORTA,), MAX_LEVEL_SPACING_MM),
    Site.AORTA: SiteDefinition(AORTA.name, _VESSEL, (AORTA,), math.inf),
    Site.TRUNK: SiteDefinition(TRUNK.name, _VESSEL, (TRUNK,), math.inf),
    Site.AORTIC_ANNULUS: SiteDefinition("Aortic annulus", _ANNULUS, (AORTA, LV)),
    Site.MITRAL_ANNULUS: SiteDefinition("Mitral annulus", _ANNULUS, (LA, LV)),
    Site.LAA_OSTIUM: SiteDefinition("Appendage ostium", _OSTIUM, (APPENDAGE, LA)),
    Site.RIGHT_SUPERIOR_VEIN: SiteDefinition("Right superior vein ostium", _OSTIUM, (VEINS, LA)),
    Site.RIGHT_ACCESSORY_VEIN: SiteDefinition("Right accessory vein ostium", _OSTIUM, (VEINS, LA)),
    Site.RIGHT_INFERIOR_VEIN: SiteDefinition("Right inferior vein ostium", _OSTIUM, (VEINS, LA)),
    Site.RIGHT_VEIN: SiteDefinition("Single right vein ostium", _OSTIUM, (VEINS, LA)),
    Site.LEFT_SUPERIOR_VEIN: SiteDefinition("Left superior vein ostium", _OSTIUM, (VEINS, LA)),
    Site.LEFT_ACCESSORY_VEIN: SiteDefinition("Left accessory vein ostium", _OSTIUM, (VEINS, LA)),
    Site.LEFT_INFERIOR_VEIN: SiteDefinition("Left inferior vein ostium", _OSTIUM, (VEINS, LA)),
    Site.LEFT_VEIN: SiteDefinition("Single left vein ostium", _OSTIUM, (VEINS, LA)),
}


def format_site_key(site: Site, quantity: Quantity) -> str:
    """Return the measurement key of a quantity at a site."""
    return f"{site}_{quantity.noun}"


def get_site_title(site: Site) -> str:
    """Return the site's name without a quantity, for a list or a caption."""
    name = SITE_DEFINITIONS[site].name
    return f"{name} diameter" if site is Site.AORTA_MAX else name
