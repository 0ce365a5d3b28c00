"""The figures of the cross sections in docs/validation/whole-heart.md.

PYTHONPATH=. python benchmarks/cross_sections.py phantoms edges cropped wall speed

phantoms: oblique label maps with an aneurysm, against their formulas.
edges:    each outline in the CTs, against the image's edges. It also writes every cross section to the cache directory.
cropped:  the CTs, segmented again from a scan that ends below the arch.
wall:     the largest wall thickness of the CTs, against the image's edges.
speed:    the CPU time of measuring and of drawing, also on a 512 x 512 x 300 grid.

The segmentations are cached. Delete the cache directory after a change of the pipeline.
"""

import time
from collections import defaultdict
from dataclasses import replace

import numpy as np
from common import print_markdown_table
from PIL import Image, ImageDraw
from scipy import ndimage
from scipy.spatial.transform import Rotation
from whole_heart_common import DATA_DIRECTORY, run_parts

import heartfit
from heartfit.geometry.arrays import normalize_vectors
from heartfit.geometry.grid import Grid
from heartfit.image.volume import Volume
from heartfit.io.serialization import deserialize, serialize
from heartfit.measurement.cross_sections import compute_cross_sections, measure_cross_sections
from heartfit.measurement.sites import get_site_title
from heartfit.measurement.wall import compute_wall_geometry, get_resliced_frame
from heartfit.report import cross_sections as report
from heartfit.structures import AORTA
from heartfit.whole_heart.quality.aortic_root import compute_root_spread
from Testing.measurement.vessel_phantom import VesselPhantom

PHANTOM_COUNT = 12
PHANTOM_SPACINGS_MM = ((1.5, 1.5, 1.5), (3, 1.5, 1.5), (5, 1.5, 1.5))
# The image is searched for an edge within this distance of an outline.
EDGE_OFFSETS_MM = np.arange(-5, 5.01, 0.25)
MIN_EDGE_HU = 60
# Darker tissue counts as fat, so that lung does not move the half-way level outward.
FAT_HU = -100
MIN_EDGE_FRACTION = 0.25
EDGE_TOLERANCE_MM = 1.5
CROP_HEIGHT_MM = 55
LARGE_SHAPE = (300, 512, 512)


def measure_values(result):
    """Return the cross sections' values by key."""
    return {measurement.key: measurement.value for measurement in measure_cross_sections(result)}


def load_or_compute(path, compute):
    """Return the result that is cached at `path`, or compute and cache it."""
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(serialize(compute()))
    return deserialize(path.read_bytes())


def iterate_ct_results(arguments):
    """Yield the name and the result of each CT."""
    for path in sorted((DATA_DIRECTORY / "ct").glob("*.nii.gz")):
        name = path.name.removesuffix(".nii.gz")
        cache_path = arguments.cache / "cross-sections" / f"{name}.packed"
        yield name, load_or_compute(cache_path, lambda path=path: heartfit.segment_whole_heart(path))


def format_errors(errors, total_count):
    """Return the mean and the extreme of signed errors, with their number unless none is missing."""
    if not errors:
        return "withheld"
    count = "" if len(errors) == total_count else f" ({len(errors)} of {total_count})"
    return f"{np.mean(errors):+.1f}; {max(errors, key=abs):+.1f}{count}"


def run_phantoms(_arguments):
    """Print the errors on phantoms that are rotated by 10 to 50 degrees about a random axis."""
    rng = np.random.default_rng(2027)
    cells_by_row = defaultdict(list)
    for spacing_mm in PHANTOM_SPACINGS_MM:
        errors_by_row = defaultdict(list)
        for _ in range(PHANTOM_COUNT):
            rotation_vector = normalize_vectors(rng.normal(size=3)) * np.radians(rng.uniform(10, 50))
            phantom = VesselPhantom(
                spacing_mm,
                Rotation.from_rotvec(rotation_vector).as_matrix(),
                tuple(rng.uniform(0, 1, 3) * spacing_mm[::-1]),
                scale=rng.uniform(0.9, 1.1),
                sinus_diameter_mm=rng.uniform(32, 42),
                aneurysm_diameter_mm=rng.uniform(44, 60),
                aneurysm_position_mm=rng.uniform(54, 66),
            )
            values = measure_values(phantom.result)
            for key, expected in phantom.expected_values.items():
                row = f"*_vein{key.partition('_vein')[2]}" if "_vein" in key else key
                factor, unit = (100 / expected, "%") if key.endswith("area") else (1, "mm")
                errors_by_row[f"`{row}`, {unit}"].append(factor * (values.get(key, np.nan) - expected))
        for row, errors in errors_by_row.items():
            cells_by_row[row].append(format_errors([error for error in errors if np.isfinite(error)], len(errors)))
    header = ["Error: mean; worst", *(f"{spacing_mm[0]:g} mm slices" for spacing_mm in PHANTOM_SPACINGS_MM)]
    print_markdown_table(header, [[row, *cells] for row, cells in cells_by_row.items()])


def find_edge_offsets_mm(result, points, directions):
    """Return how far along each direction (N, 3) from its point (N, 3) the image falls to half its height.

    The offset is NaN where the image has no single falling edge.
    """
    samples = points[:, None] + EDGE_OFFSETS_MM[:, None] * directions[:, None]
    indices = np.moveaxis(result.grid.to_index(samples), -1, 0)
    profiles = np.maximum(ndimage.map_coordinates(result.scan.voxels[0], indices, order=1, mode="nearest"), FAT_HU)
    offsets_mm = np.full(len(points), np.nan)
    for index, profile in enumerate(profiles):
        inside_hu, outside_hu = profile[:8].mean(), profile[len(profile) // 2 :].min()
        is_inside = profile > (inside_hu + outside_hu) / 2
        # A brighter voxel is calcium, or contrast in a neighboring vein.
        if inside_hu - outside_hu > MIN_EDGE_HU and profile.max() < inside_hu + MIN_EDGE_HU and is_inside[:8].all():
            offsets_mm[index] = EDGE_OFFSETS_MM[is_inside.argmin()] - np.diff(EDGE_OFFSETS_MM)[0] / 2
    return offsets_mm


def run_edges(arguments):
    """Print by how much each site's outline is wider than the image's edges: twice their median radial distance."""
    errors_by_title, fractions_by_title = defaultdict(list), defaultdict(list)
    rows_of_tiles, spreads = [], []
    for name, result in iterate_ct_results(arguments):
        spreads.append(compute_root_spread(result.frames[0], result.scan.voxels[0], result.grid))
        sections = compute_cross_sections(result)
        tiles = report.draw_cross_sections(result, sections)
        rows_of_tiles.append(list(tiles.values()))
        for site, section in sections.measured.items():
            ImageDraw.Draw(tiles[site]).text((2, 2), f"{name}\n{site}\n{report.format_section_values(section)}", "cyan")
            title = "Vein ostia" if "vein" in site else get_site_title(site)
            offsets_mm = find_edge_offsets_mm(
                result, section.contour, normalize_vectors(section.contour - section.center)
            )
            fractions_by_title[title].append(np.mean(np.abs(offsets_mm) <= EDGE_TOLERANCE_MM))
            if np.isfinite(offsets_mm).mean() >= MIN_EDGE_FRACTION:
                errors_by_title[title].append(-2 * np.nanmedian(offsets_mm))
    print_markdown_table(
        ["Site", "Sections", "Outline within 1.5 mm of an edge, %: mean; worst", "Diameter error, mm: mean; worst"],
        [
            [
                title,
                len(fractions),
                f"{100 * np.mean(fractions):.0f}; {100 * min(fractions):.0f}",
                format_errors(errors_by_title[title], len(fractions)),
            ]
            for title, fractions in fractions_by_title.items()
        ],
    )
    print(f"Spread within the aortic root: {', '.join(f'{spread:.2f}' for spread in sorted(filter(None, spreads)))}")
    size = report.SIZE_PIXELS
    sheet = Image.new("RGB", (size * max(map(len, rows_of_tiles)), size * len(rows_of_tiles)))
    for row, tiles in enumerate(rows_of_tiles):
        for column, tile in enumerate(tiles):
            sheet.paste(tile, (size * column, size * row))
    sheet.save(arguments.cache / "cross-sections" / "sections.png")


def run_cropped(arguments):
    """Print how the diameters change if the scan ends `CROP_HEIGHT_MM` above the aortic annulus."""
    differences_by_key = defaultdict(list)
    for name, result in iterate_ct_results(arguments):
        profile = compute_cross_sections(result).profiles[0]
        slice_count = int(result.grid.to_index(profile.centers[0] + (0, 0, CROP_HEIGHT_MM))[0])
        if slice_count >= result.grid.shape[0] or AORTA.label in result.frames[0].unmeasured:
            continue
        assert result.grid.steps[0, 2] > 0
        grid = replace(result.grid, shape=(slice_count, *result.grid.shape[1:]))
        scan = replace(result.scan, voxels=result.scan.voxels[:, :slice_count], grid=grid)
        path = arguments.cache / "cross-sections" / f"{name}-cropped.packed"
        cropped_values = measure_values(load_or_compute(path, lambda scan=scan: heartfit.segment_whole_heart(scan)))
        for key, value in measure_values(result).items():
            if key.startswith("aorta_") and key.endswith("diameter"):
                differences_by_key[key].append(cropped_values.get(key, np.nan) - value)
    print_markdown_table(
        ["Key", "Change, mm: mean; worst"],
        [
            [f"`{key}`", format_errors([value for value in values if np.isfinite(value)], len(values))]
            for key, values in differences_by_key.items()
        ],
    )


def run_wall(arguments):
    """Print the largest wall thickness, and the width of the muscle that the image shows along its caliper."""
    rows = []
    for name, result in iterate_ct_results(arguments):
        path = arguments.cache / "cross-sections" / f"{name}-wall.packed"
        measured = load_or_compute(path, lambda result=result: replace(heartfit.with_wall_thickness(result), scan=None))
        resliced = get_resliced_frame(measured.frames[0])
        wall = resliced and compute_wall_geometry(*resliced)
        if not wall:
            continue
        if not wall.caliper:
            rows.append([name, f"withheld, with segment {', '.join(map(str, wall.papillary_segments))}", ""])
            continue
        start, end = wall.caliper.endpoints
        direction = normalize_vectors(end - start)
        offsets_mm = np.arange(-20, 20.01, 0.25)
        points = (start + end) / 2 + offsets_mm[:, None] * direction
        profile = Volume(result.scan.voxels[0], result.grid).interpolate_3xn(points.T)
        profile = ndimage.gaussian_filter1d(profile, 2)
        half_count = len(profile) // 2
        muscle_hu = np.median(profile[np.abs(offsets_mm) < wall.caliper.thickness_mm / 4])
        width_mm = 0.0
        for side in (profile[half_count:], profile[half_count::-1]):
            # Blood is brighter than muscle and fat darker, so either direction of change is an edge.
            deviations_hu = np.abs(np.maximum(side, FAT_HU) - muscle_hu)
            beyond_hu = deviations_hu[offsets_mm[half_count:] < wall.caliper.thickness_mm / 2 + 5].max()
            width_mm += offsets_mm[half_count:][(deviations_hu > beyond_hu / 2).argmax()]
        rows.append([name, f"{wall.caliper.thickness_mm:.1f}", f"{width_mm:.1f}"])
    print_markdown_table(["CT", "Largest thickness, mm", "Muscle in the image, mm"], rows)


def enlarge_result(result):
    """Resample a result to `LARGE_SHAPE`, over a field of view that is little larger than its labels."""
    box = result.frames[0].bounding_box
    indices = [
        np.linspace(max(extent.start - 10, 0), min(extent.stop + 10, size) - 1, count)
        for extent, size, count in zip(box, result.grid.shape, LARGE_SHAPE, strict=True)
    ]
    steps = result.grid.steps * np.array([axis[1] - axis[0] for axis in indices])[:, None]
    grid = Grid(LARGE_SHAPE, result.grid.to_world(np.array([axis[0] for axis in indices])), steps)
    selection = np.ix_(*(np.rint(axis).astype(int) for axis in indices))
    scan = replace(result.scan, voxels=result.scan.voxels[0][selection][None], grid=grid)
    frame = replace(result.frames[0], labels=result.frames[0].labels[selection])
    return replace(result, grid=grid, frames=(frame,), scan=scan)


def run_speed(arguments):
    """Print the CPU seconds of measuring all sites and of rendering them, after the volumes have been counted."""

    def time_result(result):
        assert result.frames[0].voxel_counts.any()
        times = [time.process_time()]
        for function in (measure_values, report.render_cross_sections):
            function(result)
            times.append(time.process_time())
        return np.diff(times)

    results = [result for _, result in iterate_ct_results(arguments)]
    durations = np.array([time_result(result) for result in results])
    rows = {
        "The CTs, median": np.median(durations, axis=0),
        "The CTs, slowest": durations.max(axis=0),
        "512 x 512 x 300": time_result(enlarge_result(results[0])),
    }
    print_markdown_table(
        ["CPU seconds", "Measuring", "Drawing"], [[name, *np.round(seconds, 2)] for name, seconds in rows.items()]
    )


if __name__ == "__main__":
    run_parts(
        __doc__,
        {"phantoms": run_phantoms, "edges": run_edges, "cropped": run_cropped, "wall": run_wall, "speed": run_speed},
    )
