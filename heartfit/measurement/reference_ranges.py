"""Reference ranges of adult cine MRI, by sex and by papillary convention.

They are the pooled limits of Kawel-Boehm et al., JCMR 27:101853, 2025: tables 3 and 9 with papillary
muscles as cavity, tables 2 and 8 with them as mass, and tables 13 and 18 for the atria without appendage.
"""

from dataclasses import dataclass

from heartfit.options import PapillaryConvention, Pipeline, Sex
from heartfit.result.result import Result

CITATION = "Kawel-Boehm et al., JCMR 2025;27:101853"
MIN_ADULT_AGE_YEARS = 18

# The limits for men and for women, by measurement key.
type LimitTable = dict[str, tuple[tuple[float, float], tuple[float, float]]]

_ATRIAL_LIMITS: LimitTable = {
    "la_vmax_indexed": ((16, 56), (18, 54)),
    "la_vmin_indexed": ((2, 28), (3, 26)),
    "la_emptying_fraction": ((35, 84), (39, 83)),
    "ra_vmax_indexed": ((11, 64), (15, 56)),
    "ra_vmin_indexed": ((3, 41), (1, 40)),
    "ra_emptying_fraction": ((30, 69), (35, 72)),
}
_LIMITS_BY_CONVENTION: dict[PapillaryConvention, LimitTable] = {
    PapillaryConvention.CAVITY: {
        "lv_edv": ((81, 204), (68, 158)),
        "lv_esv": ((17, 88), (14, 63)),
        "lv_mass": ((60, 150), (47, 101)),
        "rv_edv": ((74, 231), (59, 172)),
        "rv_esv": ((26, 104), (17, 75)),
        "lv_edv_indexed": ((49, 102), (46, 90)),
        "lv_esv_indexed": ((11, 44), (11, 36)),
        "lv_stroke_volume_indexed": ((30, 64), (29, 60)),
        "lv_ejection_fraction": ((51, 77), (54, 79)),
        "lv_mass_indexed": ((39, 72), (33, 56)),
        "rv_edv_indexed": ((47, 116), (44, 99)),
        "rv_esv_indexed": ((16, 52), (13, 43)),
        "rv_ejection_fraction": ((44, 72), (47, 75)),
        **_ATRIAL_LIMITS,
    },
    PapillaryConvention.MASS: {
        "lv_edv_indexed": ((46, 104), (46, 91)),
        "lv_esv_indexed": ((11, 41), (11, 34)),
        "lv_stroke_volume_indexed": ((30, 69), (31, 63)),
        "lv_ejection_fraction": ((53, 79), (55, 80)),
        "lv_mass_indexed": ((44, 84), (35, 69)),
        "rv_edv_indexed": ((49, 117), (47, 99)),
        "rv_esv_indexed": ((12, 56), (11, 43)),
        "rv_ejection_fraction": ((44, 77), (49, 77)),
        **_ATRIAL_LIMITS,
    },
}


@dataclass(frozen=True)
class ReferenceRange:
    """The limits of a measurement in healthy adults, in its unit."""

    lower: float
    upper: float

    def contains(self, value: float) -> bool:
        """Return whether `value` is within the limits once it is rounded to an integer, as they are."""
        return self.lower <= round(value) <= self.upper


def find_reference_range(result: Result, key: str) -> ReferenceRange | None:
    """Return the range of the measurement `key` for this patient, or None if none applies."""
    if not result.papillary or _find_exclusion(result):
        return None
    limits = _LIMITS_BY_CONVENTION[result.papillary].get(key)
    return ReferenceRange(*limits[0 if result.metadata.sex is Sex.MALE else 1]) if limits else None


def describe_reference_ranges(result: Result) -> str:
    """Return a sentence that cites the ranges, or that says why there are none."""
    if exclusion := _find_exclusion(result):
        return f"No reference ranges: {exclusion}."
    population = "men" if result.metadata.sex is Sex.MALE else "women"
    return f"Reference ranges are for adult {population}, with papillary muscles as {result.papillary} ({CITATION})."


def _find_exclusion(result: Result) -> str | None:
    metadata = result.metadata
    if result.pipeline is Pipeline.LABELS:
        return "the papillary convention of labels that were made elsewhere is unknown"
    if result.pipeline is not Pipeline.MYOCARDIUM:
        return "they apply to short-axis cine MRI only"
    if not result.phases:
        return "they apply at end diastole and end systole, and the phase of a single frame is unknown"
    if metadata.age_years is not None and metadata.age_years < MIN_ADULT_AGE_YEARS:
        return "they apply to adults only"
    if metadata.age_years is None or metadata.sex is None:
        return "age or sex is unknown"
    return None
