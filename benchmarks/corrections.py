"""Corrects the ten worst frames by script, each time at the largest error, and prints the errors after each click.

python benchmarks/corrections.py DATA/acdc

The largest error is the largest connected region of one slice on which a boundary and the expert's disagree. A click
moves the base or the apex if the slice is wrongly in or out of the ventricle, and otherwise drags the contour onto the
expert's, where the two are farthest apart. With --redraw, it redraws the contour along the whole region instead.
"""

import time
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np
from common import print_markdown_table
from scipy import ndimage
from short_axis_common import compute_structure_dice, create_acdc_parser

import heartfit
from heartfit.geometry.contours import POINT_SPACING_MM, compute_distances_mm
from heartfit.image.scan import Scan
from heartfit.myocardium.pins import ENCLOSED_LABELS, trace_boundary
from heartfit.parallel import create_process_pool
from heartfit.structures import LV, LV_WALL, RV
from heartfit.training.myocardium.cases import find_cases, load_case

FRAME_COUNT = 10
CLICK_COUNT = 10
REPORTED_CLICK_COUNTS = (0, 1, 2, 3, 5, 10)
REDRAW_SPACING_MM = 8.0


@dataclass(frozen=True)
class ErrorRegion:
    """The pixels of one slice that only one of two boundaries with `label` encloses."""

    label: int
    slice_index: int
    mask: np.ndarray


def segment_case(case):
    """Return a frame's automatic result and the expert's labels."""
    loaded_case = load_case(case)
    scan = Scan(loaded_case.voxels[None], loaded_case.grid, loaded_case.oriented)
    return heartfit.segment_myocardium(scan), loaded_case.labels


def list_error_regions(labels, reference):
    """Return the error regions, the largest first. ACDC's slices are the first array axis."""
    regions = []
    for label, enclosed_labels in ENCLOSED_LABELS.items():
        actual, expected = np.isin(labels, enclosed_labels), np.isin(reference, enclosed_labels)
        for slice_index in np.flatnonzero((actual != expected).any(axis=(1, 2))).tolist():
            for mask in (actual & ~expected)[slice_index], (expected & ~actual)[slice_index]:
                components, count = ndimage.label(mask)
                if count:
                    largest = np.bincount(components[mask]).argmax()
                    regions.append(ErrorRegion(label, slice_index, components == largest))
    return sorted(regions, key=lambda region: -region.mask.sum())


def build_pin(region, contour, expected_contour, grid, redraw):
    """Return the drag or the redrawn stretch that corrects `region`. `contour` is empty without a structure."""
    pixel_mm = grid.spacing[1:]
    border = ndimage.binary_dilation(region.mask)

    def is_on_border(points):
        return ndimage.map_coordinates(border, (points / pixel_mm).T, order=0, mode="nearest")

    def to_world(points):
        return grid.to_world(np.insert(points / pixel_mm, 0, region.slice_index, axis=-1))

    is_wrong = is_on_border(expected_contour)
    if (redraw and is_wrong.any()) or not len(contour):
        # The stretch is the complement of the longest part of the expert's contour that is right already.
        wrong_indices = np.flatnonzero(is_wrong)
        gaps = np.diff(wrong_indices, append=wrong_indices[0] + len(is_wrong))
        stretch = np.roll(expected_contour, -wrong_indices[(gaps.argmax() + 1) % len(gaps)], axis=0)
        stretch = stretch[: len(is_wrong) - gaps.max() + 1]
        point_count = 3 + int(len(stretch) * POINT_SPACING_MM / REDRAW_SPACING_MM) if redraw else 1
        point, *path = to_world(stretch[np.linspace(0, len(stretch) - 1, point_count).astype(int)])
        return heartfit.Pin(region.label, point, path=path)
    distances_mm = compute_distances_mm(expected_contour, contour)
    outward_mm = np.where(is_wrong, distances_mm.min(axis=0), 0)
    inward_mm = np.where(is_on_border(contour), distances_mm.min(axis=1), 0)
    if outward_mm.max() >= inward_mm.max():
        target_index = outward_mm.argmax()
        origin_index = distances_mm[:, target_index].argmin()
    else:
        origin_index = inward_mm.argmax()
        target_index = distances_mm[origin_index].argmin()
    return heartfit.Pin(region.label, to_world(expected_contour[target_index]), to_world(contour[origin_index]))


def propose_corrections(result, reference, redraw):
    """Yield the frame's corrections with one more click, for each error region in turn."""
    (frame,) = result.frames
    corrections = heartfit.corrections_of(frame)
    slice_indices = frame.state.parameters.build_coordinate_system(result.grid).slice_indices
    for region in list_error_regions(frame.labels, reference):
        contour, expected_contour = (
            max(
                trace_boundary(labels[region.slice_index], region.label, result.grid.spacing[1:]),
                key=len,
                default=np.zeros((0, 2)),
            )
            for labels in (frame.labels, reference)
        )
        ventricle = RV.label if region.label == RV.label else LV.label
        ranks = np.flatnonzero(np.isin(reference, ENCLOSED_LABELS[region.label])[slice_indices].any(axis=(1, 2)))
        is_basal = slice_indices[region.slice_index] < ranks.mean()
        if is_basal and not (len(contour) and len(expected_contour)):
            yield replace(corrections, bases={**corrections.bases, ventricle: int(slice_indices[ranks[0]])})
        elif not len(expected_contour):
            apex_rank = np.flatnonzero((reference == ventricle)[slice_indices].any(axis=(1, 2)))[-1]
            yield replace(corrections, apexes={**corrections.apexes, ventricle: int(slice_indices[apex_rank])})
        else:
            pin = build_pin(region, contour, expected_contour, result.grid, redraw)
            yield replace(corrections, pins=(*corrections.pins, pin))


def simulate_user(result, reference, redraw):
    """Return the result before the first click and after each, and the CPU seconds of each click."""
    results, seconds = [result], []
    for _ in range(CLICK_COUNT):
        for corrections in propose_corrections(result, reference, redraw):
            # A correction that is refused, or that the frame already has, is passed over for the next largest error.
            if corrections != heartfit.corrections_of(result.frames[0]):
                with suppress(heartfit.InputError):
                    start = time.process_time()
                    result = heartfit.correct(result, result.scan, 0, corrections)
                    seconds.append(time.process_time() - start)
                    break
        results.append(result)
    return results, seconds


def compute_ejection_fractions(label_maps):
    """Return the LV's and the RV's ejection fraction in %, from the labels at ED and at ES."""
    diastole, systole = (np.array([np.sum(labels == LV.label), np.sum(labels == RV.label)]) for labels in label_maps)
    return 100 * (1 - systole / diastole)


def score_clicks(results, frame_index, frames):
    """Return the Dice and the EF errors of one frame's `results`. The patient's other frame stays automatic."""
    pair_indices = (frame_index // 2 * 2, frame_index // 2 * 2 + 1)
    expected = compute_ejection_fractions(frames[index][1] for index in pair_indices)
    scores = []
    for result in results:
        actual = compute_ejection_fractions(
            (result if index == frame_index else frames[index][0]).frames[0].labels for index in pair_indices
        )
        dice = compute_structure_dice(result.frames[0].labels, frames[frame_index][1])
        scores.append([*dice, dice.mean(), *np.abs(actual - expected)])
    return scores


def compute_oracle_dice(labels, reference):
    """Return the mean Dice if each of five clicks made one structure perfect in one slice, the worst first."""
    labels = labels.copy()
    for _ in range(5):
        gains = {}
        for structure in (LV, RV, LV_WALL):
            errors = ((labels == structure.label) != (reference == structure.label)).sum(axis=(1, 2))
            gains[structure.label, errors.argmax()] = errors.max() / np.sum(reference == structure.label)
        label, slice_index = max(gains, key=gains.get)
        mask = (labels[slice_index] == label) | (reference[slice_index] == label)
        labels[slice_index][mask] = reference[slice_index][mask]
    return compute_structure_dice(labels, reference).mean()


def main():
    parser = create_acdc_parser(__doc__)
    parser.add_argument("--redraw", action="store_true")
    arguments = parser.parse_args()
    # Each patient's ED frame precedes its ES frame.
    cases = find_cases(arguments.acdc, only=arguments.only)
    with create_process_pool(arguments.jobs) as pool:
        frames = list(pool.map(segment_case, cases))
    mean_dice = [compute_structure_dice(result.frames[0].labels, reference).mean() for result, reference in frames]
    worst_indices = np.argsort(mean_dice)[:FRAME_COUNT]
    print("Frames:", ", ".join(cases[index].name for index in worst_indices))
    scores, seconds = [], []
    for index in worst_indices:
        results, click_seconds = simulate_user(*frames[index], arguments.redraw)
        scores.append(score_clicks(results, index, frames))
        seconds += click_seconds
    means = np.mean(scores, axis=0)
    print_markdown_table(
        ["Clicks", "LV", "RV", "LV wall", "Mean Dice", "LV EF error", "RV EF error"],
        [
            [count, *(f"{dice:.3f}" for dice in means[count, :4]), *(f"{error:.1f}" for error in means[count, 4:])]
            for count in REPORTED_CLICK_COUNTS
        ],
    )
    bounds = [compute_oracle_dice(frames[index][0].frames[0].labels, frames[index][1]) for index in worst_indices]
    print(f"Mean Dice with the expert's own labels of one structure in five slices: {np.mean(bounds):.3f}")
    print(f"CPU seconds per click: median {np.median(seconds):.2f}, 90th percentile {np.percentile(seconds, 90):.2f}")


if __name__ == "__main__":
    main()
