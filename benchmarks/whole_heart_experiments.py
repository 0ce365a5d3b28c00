"""Measures the review's other methods: `python benchmarks/whole_heart_experiments.py PART...`, with HEARTFIT_DATA set.

Plots go to --plots. The segmentations that the parts share are kept in --cache; empty it after a code change.
"""

import itertools
import time
from collections import defaultdict
from dataclasses import dataclass, replace
from enum import StrEnum
from pathlib import Path
from typing import Any

import numpy as np
from common import create_parser
from matplotlib.figure import Figure
from scipy import ndimage, stats
from scipy.spatial.transform import Rotation
from whole_heart_common import (
    DATA_DIRECTORY,
    build_unscored_atlas_models,
    check_ct_points,
    compute_mean_dice,
    run_mesh_method,
)

from heartfit.cli.console import print_progress, print_table
from heartfit.errors import InputError
from heartfit.geometry.arrays import normalize_vectors
from heartfit.geometry.grid import Grid, crop_grid
from heartfit.geometry.procrustes import align_shape
from heartfit.geometry.shape_model import fit_shape_model
from heartfit.image.interpolation import compute_voxel_positions_3xn
from heartfit.image.volume import Volume
from heartfit.io.images import read_scan
from heartfit.options import (
    LocalizerType,
    MeshDetectorType,
    Modality,
    ShapePriorType,
    WholeHeartMethod,
    WholeHeartOptions,
)
from heartfit.structures import CHAMBERS, LA, LV, LV_WALL, RA, RV
from heartfit.training.cache import compute_cache_key, hash_files, load_or_compute
from heartfit.training.whole_heart.appearance import learn_appearance_model
from heartfit.training.whole_heart.atlas.matching import remap_labels
from heartfit.training.whole_heart.datasets import (
    CT_CASES,
    CT_SCORED_CASES,
    DECATHLON_CASES,
    HVSMR_SCORED_CASES,
    get_decathlon_case,
    get_hvsmr_case,
    read_case_labels,
    read_volume,
)
from heartfit.training.whole_heart.mesh.shapes import EXPLAINED_VARIANCE_FRACTION
from heartfit.training.whole_heart.mesh.shipped_model import HVSMR_SHAPE_MODEL_NUMBERS
from heartfit.whole_heart.atlas.atlas import compute_heart_center, compute_heart_size_mm
from heartfit.whole_heart.atlas.model import load_shipped_atlas_model
from heartfit.whole_heart.atlas_method import compute_labels, propagate_atlases
from heartfit.whole_heart.localization.hint import LocationHint
from heartfit.whole_heart.localization.search import find_heart
from heartfit.whole_heart.mesh.model import UNITS_PER_MM, load_shipped_mesh_model
from heartfit.whole_heart.mesh.priors.enlargement import ENLARGEMENTS, enlarge_shape_model
from heartfit.whole_heart.mesh.priors.factory import build_shape_prior
from heartfit.whole_heart.mesh.priors.pca import PcaPrior
from heartfit.whole_heart.quality.appearance_model import MAX_RESIDUAL, AppearanceModel, extract_appearance_vector
from heartfit.whole_heart.settings import DEFAULT_SETTINGS, WholeHeartSettings


class ScanGroup(StrEnum):
    """The data sets, by their names in the tables."""

    DECATHLON = "adult MRI"
    CT = "CT"
    HVSMR = "malformed MRI"


@dataclass(frozen=True)
class PublicScan:
    """An image file of the public data."""

    name: str
    path: Path
    group: ScanGroup

    @property
    def modality(self):
        return Modality.CT if self.group is ScanGroup.CT else Modality.MRI

    def read_reference(self):
        """Return the experts' labels. A CT has none."""
        get_case = get_hvsmr_case if self.group is ScanGroup.HVSMR else get_decathlon_case
        return read_case_labels(get_case(DATA_DIRECTORY, self.name))

    def compute_dice(self, labels):
        """Return the mean Dice of six structures for HVSMR, and that of the left atrium for the Decathlon."""
        return compute_mean_dice(labels, self.read_reference(), is_hvsmr=self.group is ScanGroup.HVSMR)


@dataclass(frozen=True)
class Segmentation:
    """A scan's labels and similarity, and its normalized crop with the labels on the crop's grid."""

    labels: Volume
    similarity: float
    crop_image: Volume
    crop_labels: Volume


SCAN_PATTERNS = {
    ScanGroup.DECATHLON: "decathlon/*_image.nii.gz",
    ScanGroup.CT: "ct/*.nii.gz",
    ScanGroup.HVSMR: "hvsmr/*_image.nii.gz",
}
SCANS = [
    PublicScan(path.name.removesuffix(".nii.gz").removesuffix("_image"), path, group)
    for group, pattern in SCAN_PATTERNS.items()
    for path in sorted(DATA_DIRECTORY.glob(pattern))
]
# The scans from which the shipped atlases, localizers and appearance models were built.
TRAINING_CASES = (*HVSMR_SCORED_CASES, *DECATHLON_CASES, *CT_CASES)
UNSEEN_SCANS = [scan for scan in SCANS if scan.name not in TRAINING_CASES]
CHAMBER_LABELS = [chamber.label for chamber in CHAMBERS]
NEVER_REFUSING_SETTINGS = WholeHeartSettings(min_similarity={Modality.MRI: 0, Modality.CT: 0})


def load_or_segment(scan, cache_directory, method=WholeHeartMethod.SAPS, localizer=LocalizerType.HOUGH):
    """Return a scan's `Segmentation` by the shipped model, from the cache if possible."""
    image = read_volume(scan.path)
    model = load_shipped_atlas_model(scan.modality)
    settings = NEVER_REFUSING_SETTINGS
    options = WholeHeartOptions(method=method, localizer=localizer)

    def compute_arrays():
        propagation = propagate_atlases(image, model, options, settings)
        labels, coarse_labels = compute_labels(propagation, image.grid, settings)
        crop = propagation.localization.moving_image.image
        return {
            "labels": labels,
            "similarity": propagation.similarity,
            "crop_image": crop.values,
            "crop_labels": coarse_labels.sample_nearest_3xn(compute_voxel_positions_3xn(crop.grid)),
            "crop_steps": crop.grid.steps,
        }

    key = compute_cache_key(hash_files([scan.path]), model.identity.sha256, options, settings)
    arrays = load_or_compute(cache_directory / f"segmentation-{key}.npz", compute_arrays)
    grid = Grid(arrays["crop_image"].shape, np.zeros(3), arrays["crop_steps"])
    return Segmentation(
        labels=Volume(arrays["labels"], image.grid),
        similarity=float(arrays["similarity"]),
        crop_image=Volume(arrays["crop_image"], grid),
        crop_labels=Volume(arrays["crop_labels"], grid),
    )


def format_count(flags):
    """Return "N of M" for a sequence of booleans."""
    return f"{np.count_nonzero(flags)} of {len(flags)}"


# Localization


def shift_scan(image, labels, rng):
    """Put the scan off center in a field of view that is 1.5 times as large."""
    shape = np.array(image.grid.shape)
    padding_before = rng.integers(0, 2, 3) * (shape // 2)
    padding = np.column_stack([padding_before, shape // 2 - padding_before])
    grid = Grid(tuple(shape + shape // 2), image.grid.to_world(-padding_before), image.grid.steps)
    air_intensity = np.percentile(image.values[::3, ::3, ::3], 1)
    return Volume(np.pad(image.values, padding, constant_values=air_intensity), grid), labels


def rotate_scan(image, labels, rng):
    """Rotate the scan by 30 degrees about a random axis."""
    rotation = Rotation.from_rotvec(np.radians(30) * normalize_vectors(rng.normal(size=3))).as_matrix()
    grid = Grid(image.grid.shape, image.grid.origin @ rotation, image.grid.steps @ rotation)
    return replace(image, grid=grid), replace(labels, grid=grid)


def crop_scan(image, labels, rng):
    """Cut off 30 % of the chambers' volume, on a random one of the six sides."""
    axis = rng.integers(3)
    box = [slice(0, size) for size in image.grid.shape]
    lower, upper = np.quantile(np.nonzero(labels.values)[axis], [0.3, 0.7]).astype(int)
    box[axis] = slice(lower, box[axis].stop) if rng.integers(2) else slice(0, upper)
    return Volume(image.values[tuple(box)], crop_grid(image.grid, box)), labels


def score_localization(image, labels, model, localizer):
    """Return whether the affine fit has the chambers' position and size, their mean Dice, and the CPU seconds."""
    start_time = time.process_time()
    level = model.atlases[0].get_level(1.0)
    try:
        warp = find_heart(image, model, LocationHint(), DEFAULT_SETTINGS, localizer).warp.resample(level.grid)
    except InputError:
        return False, 0.0, time.process_time() - start_time
    cpu_seconds = time.process_time() - start_time
    in_chambers = np.isin(level.labels, CHAMBER_LABELS)
    points = warp.transform_voxels_3xn()[:, in_chambers]
    atlas_labels = level.labels[in_chambers]
    voxel_volumes = warp.compute_jacobian_determinants()[in_chambers] * (warp.scale * level.spacing_mm) ** 3
    agrees = labels.sample_nearest_3xn(points) == atlas_labels
    intersections = np.bincount(atlas_labels, np.where(agrees, voxel_volumes, 0))[CHAMBER_LABELS]
    predicted_volumes = np.bincount(atlas_labels, voxel_volumes)[CHAMBER_LABELS]
    reference_volumes = np.bincount(labels.values.ravel(), minlength=256)[CHAMBER_LABELS] * labels.grid.spacing.prod()
    size_mm = compute_heart_size_mm(labels)
    relative_offset = np.linalg.norm(points.mean(axis=1) - compute_heart_center(labels)) / size_mm
    is_localized = relative_offset < 0.25 and 0.8 < np.cbrt(voxel_volumes.sum()) / size_mm < 1.25
    return is_localized, np.mean(2 * intersections / (predicted_volumes + reference_volumes)), cpu_seconds


def compare_localizers(arguments):
    """Run each localizer on unseen scans, as they are and perturbed."""
    outcomes: dict[tuple[ScanGroup, LocalizerType], dict[str, list[Any]]] = defaultdict(lambda: defaultdict(list))
    for seed, scan in enumerate(UNSEEN_SCANS):
        model = load_shipped_atlas_model(scan.modality)
        image = read_volume(scan.path)
        is_hvsmr = scan.group is ScanGroup.HVSMR
        labels = scan.read_reference() if is_hvsmr else load_or_segment(scan, arguments.cache).labels
        labels = replace(labels, values=np.where(np.isin(labels.values, CHAMBER_LABELS), labels.values, 0))
        rng = np.random.default_rng(seed)
        trials = [("unchanged", image, labels), ("shifted", *shift_scan(image, labels, rng))]
        for _ in range(1 if is_hvsmr else 3):
            trials += [("rotated", *rotate_scan(image, labels, rng)), ("cropped", *crop_scan(image, labels, rng))]
        for (trial, trial_image, trial_labels), localizer in itertools.product(trials, LocalizerType):
            outcome = score_localization(trial_image, trial_labels, model, localizer)
            outcomes[scan.group, localizer][trial].append(outcome)
            print_progress(f"{scan.name}, {trial}, {localizer}: {np.round(outcome, 2)}")
    rows = []
    for (group, localizer), runs_by_trial in outcomes.items():
        counts = {
            trial: format_count([is_localized for is_localized, _, _ in runs]) for trial, runs in runs_by_trial.items()
        }
        _, dice, cpu_seconds = np.concatenate(list(runs_by_trial.values())).T
        rows.append(
            {"scans": group, "localizer": localizer, **counts, "dice": dice.mean(), "cpu_s": np.median(cpu_seconds)}
        )
    print_table(rows)


def compare_final_dice(arguments):
    """Measure how much the choice of localizer matters after SAPS."""
    rows = []
    for group in (ScanGroup.DECATHLON, ScanGroup.HVSMR):
        scans = [scan for scan in UNSEEN_SCANS if scan.group is group]
        dice_by_localizer = {
            localizer: [
                scan.compute_dice(load_or_segment(scan, arguments.cache, localizer=localizer).labels) for scan in scans
            ]
            for localizer in LocalizerType
        }
        for localizer, dice in dice_by_localizer.items():
            gains = np.subtract(dice, dice_by_localizer[LocalizerType.HOUGH])
            counts = {"better by 0.02": f"{sum(gains > 0.02)}", "worse by 0.02": f"{sum(gains < -0.02)}"}
            rows.append({"scans": group, "localizer": localizer, "dice": np.mean(dice), **counts})
    print_table(rows)


# The appearance model


def corrupt_labels(labels):
    """Yield the unchanged label values and plausible failures, by name. Lengths are scaled to an adult heart."""
    values = labels.values
    voxels_per_mm = compute_heart_size_mm(labels) / 90 / labels.grid.spacing[0]
    yield "unchanged", values
    for shift_mm in (3, 6):
        yield f"moved {shift_mm} mm", ndimage.shift(values, shift_mm * voxels_per_mm * np.array([0.6, 0, 0.8]), order=0)
    is_near_rv = ndimage.distance_transform_edt(values != RV.label) < 6 * voxels_per_mm
    yield "RV leaks 6 mm", np.where(is_near_rv & (values == 0), RV.label, values)
    is_near_lv_boundary = ndimage.distance_transform_edt(values == LV.label) < 6 * voxels_per_mm
    yield "LV short by 6 mm", np.where(is_near_lv_boundary & (values == LV.label), LV_WALL.label, values)
    yield "atria swapped", remap_labels(labels, {LA.label: RA.label, RA.label: LA.label}).values


def generate_held_out_appearance_models(modality, cache_directory):
    """Yield each scan of a modality, with an appearance model that was not trained on it."""
    shipped_model = AppearanceModel.load(modality)
    scans = [scan for scan in SCANS if scan.modality == modality]
    training_vectors = {}
    for scan in scans:
        if scan.name in TRAINING_CASES:
            segmentation = load_or_segment(scan, cache_directory)
            training_vectors[scan.name] = extract_appearance_vector(
                segmentation.crop_image, segmentation.crop_labels, shipped_model.centroids
            )
    for scan in scans:
        if scan.name in training_vectors:
            other_vectors = np.array([vector for name, vector in training_vectors.items() if name != scan.name])
            yield scan, learn_appearance_model(other_vectors, shipped_model.centroids)
        else:
            yield scan, shipped_model


def evaluate_appearance_check(arguments):
    """Measure how often the appearance model flags corrupted labels, and poor results in malformed hearts."""
    malformed_outcomes = []
    flags: dict[str, dict[Modality, list[bool]]] = defaultdict(lambda: defaultdict(list))
    cpu_seconds = []
    for modality in Modality:
        for scan, model in generate_held_out_appearance_models(modality, arguments.cache):
            segmentation = load_or_segment(scan, arguments.cache, arguments.method)
            crop = segmentation.crop_image
            is_malformed = scan.group is ScanGroup.HVSMR and scan in UNSEEN_SCANS
            for trial, values in corrupt_labels(segmentation.crop_labels):
                start_time = time.process_time()
                vector = extract_appearance_vector(crop, Volume(values, crop.grid), model.centroids)
                residual = np.inf if vector is None else model.compute_residuals(vector).max()
                cpu_seconds.append(time.process_time() - start_time)
                print_progress(f"{scan.name}, {trial}: {residual:.2f}")
                if is_malformed:
                    malformed_outcomes.append(
                        (scan.compute_dice(segmentation.labels), segmentation.similarity, residual)
                    )
                    break
                flags[trial][modality].append(residual > MAX_RESIDUAL)
    print_table(
        [
            {"labels": trial, **{str(modality): format_count(values) for modality, values in flags_by_modality.items()}}
            for trial, flags_by_modality in flags.items()
        ]
    )
    print(f"Median time of a check: {np.median(cpu_seconds):.3f} s")
    dice, similarities, residuals = np.transpose(malformed_outcomes)
    report_malformed_heart_checks(dice, similarities, residuals, arguments.plots / "appearance.png")


def report_malformed_heart_checks(dice, similarities, residuals, plot_path):
    """Print and plot how well the similarity and the appearance residual separate Dice below 0.8 from the rest."""
    min_similarity = DEFAULT_SETTINGS.good_similarity[Modality.MRI]
    flags_by_check = {"match": similarities < min_similarity, "residual": residuals > MAX_RESIDUAL}
    flags_by_check["either"] = flags_by_check["match"] | flags_by_check["residual"]
    is_bad = dice < 0.8
    print_table(
        [
            {"check": check, "bad": format_count(flags[is_bad]), "good": format_count(flags[~is_bad])}
            for check, flags in flags_by_check.items()
        ]
    )
    correlations = stats.spearmanr([dice, similarities, residuals], axis=1).statistic[0]
    print(f"Rank correlation with Dice: match {correlations[1]:.2f}, residual {correlations[2]:.2f}")
    figure = Figure((5.6, 2.8), layout="constrained")
    left, right = figure.subplots(1, 2, sharey=True)
    for subplot, values, threshold in ((left, similarities, min_similarity), (right, residuals, MAX_RESIDUAL)):
        subplot.scatter(values, dice, 12)
        subplot.axvline(threshold, color="gray", linestyle=":")
    left.set(xlabel="Match", ylabel="Mean Dice")
    right.set(xlabel="Appearance residual")
    figure.savefig(plot_path, dpi=100)


# The mesh's shape priors and detectors


def generate_held_out_shape_models():
    """Yield each of the mesh model's HVSMR hearts, with a model of the seven main structures that excludes it."""
    core_model = load_shipped_mesh_model().core
    for index in range(len(HVSMR_SHAPE_MODEL_NUMBERS)):
        other_shapes = np.delete(core_model.training_shapes, index, axis=0)
        shape_model = fit_shape_model(other_shapes, EXPLAINED_VARIANCE_FRACTION)
        deviations = np.array([align_shape(shape, shape_model.mean) for shape in other_shapes]) - shape_model.mean
        model = replace(core_model, shape=shape_model, arrays={"examples": deviations * UNITS_PER_MM})
        yield core_model.training_shapes[index], model


def compute_shape_error_mm(shape, reference):
    """Return the mean distance between corresponding points, after alignment."""
    return np.linalg.norm(align_shape(shape, reference) - reference, axis=1).mean()


def plot_error_curves(path, x_values, curves, x_label):
    """Save a plot of mean errors in mm, with one curve per name."""
    figure = Figure((5.6, 3.2), layout="constrained")
    subplot = figure.subplots()
    for name, errors_mm in curves.items():
        subplot.plot(x_values, errors_mm, marker="o", markersize=3, label=name)
    subplot.set(xlabel=x_label, ylabel="Mean error, mm")
    subplot.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside right center", frameon=False)
    figure.savefig(path, dpi=100)


def compare_enlargements(arguments):
    """Measure how well each enlarged shape model reconstructs a held-out heart, by its number of modes."""
    mode_counts = (5, 10, 20, 30, 50, 75, 100)
    errors_mm = defaultdict(list)
    cpu_seconds = defaultdict(list)
    for heart, model in generate_held_out_shape_models():
        for method in (None, *ENLARGEMENTS):
            name = method or "none"
            start_time = time.process_time()
            if method is None:
                shape_model = fit_shape_model(model.training_shapes, 0.999999)
            else:
                shape_model = enlarge_shape_model(model.shape.mean, model.training_shapes, model.template, method)
            cpu_seconds[name].append(time.process_time() - start_time)
            heart_errors_mm = []
            for mode_count in mode_counts:
                prior = PcaPrior(replace(model, shape=replace(shape_model, modes=shape_model.modes[:mode_count])))
                heart_errors_mm.append(compute_shape_error_mm(prior(heart, np.ones(len(heart))), heart))
            errors_mm[name].append(heart_errors_mm)
    curves = {name: np.mean(errors, axis=0) for name, errors in errors_mm.items()}
    plot_error_curves(arguments.plots / "enlargement.png", mode_counts, curves, "Modes")
    print_table(
        [
            {
                "method": name,
                **{f"{count} modes": error for count, error in zip(mode_counts, curve, strict=True)},
                "hearts better": f"{np.sum(np.less(errors_mm[name], errors_mm['none'])[:, -1])}",
                "cpu_s": np.mean(cpu_seconds[name]),
            }
            for name, curve in curves.items()
        ]
    )


def add_outliers(heart, template, outlier_fraction, rng):
    """Add 1 mm of noise, and move whole regions by 20 to 40 mm until `outlier_fraction` of the points have moved."""
    points = heart + rng.normal(0, 1, heart.shape)
    is_moved = np.zeros(len(heart), bool)
    for region in rng.permutation(np.unique(template.regions)):
        indices = np.unique(template.triangles[template.regions == region])
        remaining_count = round(outlier_fraction * len(heart)) - is_moved.sum()
        indices = indices[~is_moved[indices]][:remaining_count]
        points[indices] += rng.uniform(20, 40) * normalize_vectors(rng.normal(size=3))
        is_moved[indices] = True
    return points


def compare_outlier_robustness(arguments):
    """Measure how well each shape prior recovers a held-out heart from points with gross errors."""
    percentages = (0, 5, 10, 20, 30, 40, 50)
    prior_types = (ShapePriorType.PCA, ShapePriorType.VIBRATION, ShapePriorType.SPARSE)
    rng = np.random.default_rng(0)
    errors_mm: dict[str, list[list[float]]] = defaultdict(list)
    for heart, model in generate_held_out_shape_models():
        priors = {prior_type: build_shape_prior(prior_type, model) for prior_type in prior_types}
        weights = np.ones(len(heart))
        for _ in range(3):
            corrupted_shapes = [
                add_outliers(heart, model.template, percentage / 100, rng) for percentage in percentages
            ]
            for name, prior in priors.items():
                errors_mm[name].append(
                    [compute_shape_error_mm(prior(points, weights), heart) for points in corrupted_shapes]
                )
            errors_mm["mean shape"].append([compute_shape_error_mm(model.shape.mean, heart)] * len(percentages))
    curves = {name: np.mean(errors, axis=0) for name, errors in errors_mm.items()}
    plot_error_curves(arguments.plots / "outliers.png", percentages, curves, "Points that are gross errors, %")
    print_table(
        [{"prior": name, **dict(zip(map(str, percentages), curve, strict=True))} for name, curve in curves.items()]
    )


def compare_mesh_options(arguments):
    """Score `method='mesh'` with each prior and detector. Neither the mesh model nor the atlas uses a scored scan."""
    models = build_unscored_atlas_models(arguments.cache)
    hvsmr_scans = [scan for scan in SCANS if scan.name in HVSMR_SCORED_CASES]
    adult_scans = [scan for scan in UNSEEN_SCANS if scan.group is ScanGroup.DECATHLON]
    ct_scans = [scan for scan in SCANS if scan.name in CT_SCORED_CASES]
    images = {scan: read_scan(scan.path) for scan in (*hvsmr_scans, *adult_scans, *ct_scans)}
    combinations = [(ShapePriorType.PCA, detector) for detector in MeshDetectorType]
    combinations += [(prior, MeshDetectorType.BOOSTED) for prior in ShapePriorType if prior is not ShapePriorType.PCA]
    rows = []
    for prior, detector in combinations:
        start_time = time.process_time()
        labels = {
            scan: run_mesh_method(image, models[scan.modality], shape_prior=prior, detector=detector)[0]
            for scan, image in images.items()
        }
        cpu_seconds = (time.process_time() - start_time) / len(images)
        rows.append(
            {
                "prior": str(prior),
                "detector": str(detector),
                "hvsmr": np.mean([scan.compute_dice(labels[scan]) for scan in hvsmr_scans]),
                "atrium": np.mean([scan.compute_dice(labels[scan]) for scan in adult_scans]),
                "ct": sum(check_ct_points(labels[scan], scan.name).sum() for scan in ct_scans),
                "cpu_s": cpu_seconds,
            }
        )
        print_progress(str(rows[-1]))
    print_table(rows)


PARTS = {
    "localisers": compare_localizers,
    "starts": compare_final_dice,
    "appearance": evaluate_appearance_check,
    "enlargement": compare_enlargements,
    "outliers": compare_outlier_robustness,
    "meshes": compare_mesh_options,
}


def main():
    parser = create_parser(__doc__)
    parser.add_argument("parts", nargs="+", choices=PARTS)
    parser.add_argument(
        "--method",
        type=WholeHeartMethod,
        default=WholeHeartMethod.SAPS,
        help="makes the labels that `appearance` checks",
    )
    parser.add_argument("--cache", type=Path, default=Path("build/experiments"))
    parser.add_argument("--plots", type=Path, default=Path("docs/images"))
    arguments = parser.parse_args()
    arguments.plots.mkdir(parents=True, exist_ok=True)
    for name in arguments.parts:
        PARTS[name](arguments)


if __name__ == "__main__":
    main()
