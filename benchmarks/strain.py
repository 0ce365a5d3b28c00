"""Measures strain and the LV's diameters on beating phantoms whose deformation is known exactly.

python -m benchmarks.strain
"""

import numpy as np

import heartfit
from benchmarks.common import create_parser, print_markdown_row, print_markdown_table
from heartfit.io.images import to_sitk
from heartfit.measurement.strain import DIAMETER_LEVEL
from Testing.helpers import get_values
from Testing.myocardium.beating_phantom import GRID, Contraction, build_cycle, simulate_cine

SYSTOLES = (Contraction(0.6, 0.15), Contraction(0.3, 0.07))
FRAME_COUNT = 20
KEYS = (
    "lv_ejection_fraction",
    "lv_global_circumferential_strain",
    "lv_global_radial_strain",
    "lv_end_diastolic_diameter",
    "lv_end_systolic_diameter",
)


def print_result(source, result):
    values = get_values(result)
    print_markdown_row([source, *(f"{values[key]:.1f}" for key in KEYS)])


def main():
    create_parser(__doc__).parse_args()
    print_markdown_table(["Source", *KEYS])
    for systole in SYSTOLES:
        phases = (Contraction(), systole)
        diameters_mm = [2 * phase.compute_radii_mm(DIAMETER_LEVEL)[0] for phase in phases]
        expected = [100 * systole.ejected_fraction, *systole.compute_strains(), *diameters_mm]
        print_markdown_row(["Exact", *np.round(expected, 1)])
        label_maps = [to_sitk(phase.generate_labels(), GRID) for phase in phases]
        print_result("Exact labels of ED and ES", heartfit.from_labels(*label_maps))
        print_result("Images of ED and ES", heartfit.segment_myocardium(simulate_cine(phases)))
        cine = simulate_cine(build_cycle(systole, FRAME_COUNT))
        print_result(f"Images of {FRAME_COUNT} frames", heartfit.segment_myocardium(cine))


if __name__ == "__main__":
    main()
