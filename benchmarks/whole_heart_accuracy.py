"""Scores whole-heart segmentation: `python benchmarks/whole_heart_accuracy.py PART...`, with HEARTFIT_DATA set.

A scored scan is never part of the atlas or the network that labels it, except where a part says so.
The models that are rebuilt without a scan are
kept in --cache, which `heartfit train whole-heart-defaults` can share. From scratch, the networks take two hours.
"""

import itertools
import time
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np
import SimpleITK as sitk
from whole_heart_common import (
    DATA_DIRECTORY,
    DECATHLON_SCORED_CASES,
    average_structures,
    build_name_pattern,
    check_ct_points,
    compute_mean_dice,
    compute_wall_dice,
    create_training_pipeline,
    print_malformed_heart_outcomes,
    run_parts,
)

from heartfit.cli.console import print_progress, print_table
from heartfit.geometry.metrics import compute_overlap
from heartfit.image.interpolation import compute_voxel_positions_3xn, transform_points_3xn
from heartfit.image.volume import Volume
from heartfit.io.images import read_scan, to_sitk
from heartfit.options import (
    CaseSelection,
    FusionRule,
    Modality,
    SimilarityMetric,
    WholeHeartMethod,
    WholeHeartOptions,
    ignore_progress,
)
from heartfit.result.frame import Frame
from heartfit.structures import APPENDAGE, LA, LV, TRUNK, get_structure
from heartfit.training.whole_heart.datasets import (
    CT_SCORED_CASES,
    HVSMR_MALFORMED_VALIDATION_CASES,
    HVSMR_NORMAL_VALIDATION_CASES,
    HVSMR_SCORED_CASES,
    get_ct_path,
    get_decathlon_case,
    get_hvsmr_case,
    read_case_labels,
)
from heartfit.training.whole_heart.evaluation import HVSMR_SCORED_STRUCTURES, mask_atrium_with_vein_stumps, score_labels
from heartfit.whole_heart.atlas.cases import load_case
from heartfit.whole_heart.atlas.model import load_atlas_model, load_shipped_atlas_model
from heartfit.whole_heart.atlas_free.propagation import predict_heart, propagate_to_prediction
from heartfit.whole_heart.atlas_method import compute_labels, propagate_atlases
from heartfit.whole_heart.labeling.network import NETWORK_CLASSES
from heartfit.whole_heart.localization.cropping import extract_frame_volume
from heartfit.whole_heart.localization.search import localize_heart
from heartfit.whole_heart.mesh.label_fit import attach_heart_mesh
from heartfit.whole_heart.pipeline import segment_frame
from heartfit.whole_heart.settings import DEFAULT_SETTINGS, WholeHeartSettings

FOLDS = (("pat1", "pat5", "pat7"), ("pat2", "pat6"))
AFFINE_ONLY_SETTINGS = WholeHeartSettings(
    locally_affine_stage_count=0,
    discrete_search_stages=(),
    free_form_stages=(),
    sharpening_strength=0,
    min_similarity={Modality.CT: 0},
)
MAIN_LABELS = range(LV.label, TRUNK.label + 1)


@dataclass(frozen=True)
class LabelingVariant:
    """A way to compute labels from registered atlases.

    Attributes:
        fusion: The rule that fuses several atlases.
        changes: New values of `WholeHeartSettings` fields.
        use_mesh: Take the seven main structures from the mesh that is fitted to the labels.
    """

    fusion: FusionRule | None = None
    changes: Mapping[str, Any] = field(default_factory=dict)
    use_mesh: bool = False

    def describe(self):
        """Return the words that identify the variant in a table."""
        words = [f"fusion={self.fusion}"] if self.fusion else []
        words += [f"{name}={value}" for name, value in self.changes.items()]
        return [*words, "labels=mesh"] if self.use_mesh else words


DEFAULT_VARIANTS = (LabelingVariant(),)
FUSION_VARIANTS = [LabelingVariant(rule) for rule in FusionRule]


def build_model_without(modality, excluded_cases, cache_directory):
    """Return an atlas and a network that exclude some scans. Every fold's network excludes the scored CTs."""
    pipeline = create_training_pipeline(cache_directory)
    network = pipeline.train_network(excluded_cases if modality == Modality.MRI else FOLDS[1])
    return replace(pipeline.build_atlas_model(modality, excluded_cases), network=network)


def build_fold_model(cache_directory, case_name):
    """Return the MRI model of the fold that excludes a case."""
    return build_model_without(Modality.MRI, next(fold for fold in FOLDS if case_name in fold), cache_directory)


def load_pool_without(case_name):
    """Return the pool of the other scored HVSMR cases."""
    selection = CaseSelection(only=build_name_pattern(HVSMR_SCORED_CASES), skip=build_name_pattern([case_name]))
    return load_atlas_model(DATA_DIRECTORY / "hvsmr", selection)


def segment_variants(source, model, options, settings, variants):
    """Register once. Yield each variant's labels, the similarity, and the CPU seconds of registering and labeling."""
    scan = read_scan(source)
    start_time = time.process_time()
    volume = extract_frame_volume(scan, 0)
    propagation = propagate_atlases(volume, model, options, settings)
    registration_seconds = time.process_time() - start_time
    for registration in propagation.registrations:
        assert registration.warp.compute_jacobian_determinants().min() > 0, "The warp folds."
    for variant in variants:
        start_time = time.process_time()
        labels, _ = compute_labels(
            propagation, scan.grid, replace(settings, **variant.changes), variant.fusion or FusionRule.JOINT
        )
        if variant.use_mesh:
            heart = attach_heart_mesh(Frame(index=0, labels=labels), scan.grid).heart
            assert heart is not None
            mesh_labels = heart.labels_on(scan.grid)
            labels[np.isin(labels, MAIN_LABELS)] = 0
            labels = np.where(mesh_labels > 0, mesh_labels, labels)
        cpu_seconds = registration_seconds + time.process_time() - start_time
        yield Volume(labels, scan.grid), propagation.similarity, cpu_seconds


def segment_image(source, model, method=None, settings=DEFAULT_SETTINGS):
    """Return the labels, the similarity and the CPU seconds of the default variant."""
    (outcome,) = segment_variants(source, model, WholeHeartOptions(method=method), settings, DEFAULT_VARIANTS)
    return outcome


def score_hvsmr(name, get_model, method, variants=DEFAULT_VARIANTS, settings=DEFAULT_SETTINGS, similarity=None):
    """Return one table row per variant, over the scored HVSMR cases. `get_model` takes a case's name."""
    options = WholeHeartOptions(method=method, similarity=similarity)
    rows_by_variant: list[list[dict[str, float]]] = [[] for _ in variants]
    for case_name in HVSMR_SCORED_CASES:
        case = get_hvsmr_case(DATA_DIRECTORY, case_name)
        reference = read_case_labels(case)
        outcomes = segment_variants(case.image_path, get_model(case_name), options, settings, variants)
        for case_rows, (labels, match, cpu_seconds) in zip(rows_by_variant, outcomes, strict=True):
            print_progress(f"{case_name}: match {match:.2f}")
            scores = score_labels(labels, reference, is_hvsmr=True)
            case_rows.append(
                {
                    "dice": average_structures(scores),
                    "mm": average_structures(scores, "mean_mm"),
                    "cpu_s": cpu_seconds,
                    "wall": compute_wall_dice(labels, reference, case_name),
                    **{key: values["dice"] for key, values in scores.items()},
                }
            )
    rows = []
    for variant, case_rows in zip(variants, rows_by_variant, strict=True):
        trial = " ".join([name, *variant.describe()])
        means = {column: float(np.mean([row[column] for row in case_rows])) for column in case_rows[0]}
        case_dice = {case_name: row["dice"] for case_name, row in zip(HVSMR_SCORED_CASES, case_rows, strict=True)}
        rows.append({"trial": trial, **means, **case_dice})
        print_progress(f"{trial}: {means['dice']:.3f}")
    return rows


def score_network(arguments):
    """Score the default method, also without boundary refinement and with the mesh's labels."""
    variants = [
        *DEFAULT_VARIANTS,
        LabelingVariant(changes={"boundary_refinement_strength": 0}),
        LabelingVariant(use_mesh=True),
    ]
    print_table(score_hvsmr("network", partial(build_fold_model, arguments.cache), WholeHeartMethod.NETWORK, variants))


def score_pool(arguments):
    """Score MAPS with each fusion rule, and SAPS, with the other cases as atlases."""
    variants = [*FUSION_VARIANTS, LabelingVariant(FusionRule.PATCH, {"sharpening_strength": 0})]
    maps_rows = score_hvsmr("maps", load_pool_without, WholeHeartMethod.MAPS, variants)
    print_table(maps_rows + score_hvsmr("saps", load_pool_without, WholeHeartMethod.SAPS))


def score_stages(arguments):
    """Score MAPS with one registration stage changed or removed."""
    changes_by_name: dict[str, dict[str, Any]] = {
        "maps with NMI": {"similarity": SimilarityMetric.NMI},
        "maps without discrete search": {"settings": WholeHeartSettings(discrete_search_stages=())},
        "maps without locally affine stages": {"settings": WholeHeartSettings(locally_affine_stage_count=0)},
    }
    variants = [LabelingVariant(FusionRule.PATCH)]
    for name, changes in changes_by_name.items():
        print_table(score_hvsmr(name, load_pool_without, WholeHeartMethod.MAPS, variants, **changes))


def score_mean_atlas(arguments):
    """Score MUPPS with each fusion rule, and SAPS, with the mean atlas."""
    get_model = partial(build_fold_model, arguments.cache)
    mupps_rows = score_hvsmr("mupps", get_model, WholeHeartMethod.MUPPS, FUSION_VARIANTS)
    print_table(mupps_rows + score_hvsmr("saps", get_model, WholeHeartMethod.SAPS))


def score_decathlon(arguments):
    """Score the shipped model's left atrium in adults."""
    model = load_shipped_atlas_model(Modality.MRI)
    rows = []
    for method, name in itertools.product((WholeHeartMethod.NETWORK, WholeHeartMethod.SAPS), DECATHLON_SCORED_CASES):
        case = get_decathlon_case(DATA_DIRECTORY, name)
        labels, similarity, cpu_seconds = segment_image(case.image_path, model, method)
        scores = score_labels(labels, load_case(case).labels, is_hvsmr=False)[LA.key]
        atrium_mask = mask_atrium_with_vein_stumps(labels) & (labels.values != APPENDAGE.label)
        scores["without_laa"] = compute_overlap(atrium_mask, load_case(case).labels.values > 0, [1])["dice"]
        rows.append({"method": method, "case": name, **scores, "match": similarity, "cpu_s": cpu_seconds})
    print_table(rows)


def score_ct_points(arguments):
    """Count the check points that get their label."""
    trials = {
        "network": (WholeHeartMethod.NETWORK, DEFAULT_SETTINGS),
        "saps": (WholeHeartMethod.SAPS, DEFAULT_SETTINGS),
        "affine only": (WholeHeartMethod.SAPS, AFFINE_ONLY_SETTINGS),
    }
    rows = []
    for name in CT_SCORED_CASES:
        model = build_model_without(Modality.CT, (name,), arguments.cache)
        row: dict[str, Any] = {"scan": name}
        for trial, (method, settings) in trials.items():
            labels, _, _ = segment_image(get_ct_path(DATA_DIRECTORY, name), model, method, settings)
            is_correct = check_ct_points(labels, name)
            row |= {"points": len(is_correct), trial: int(is_correct.sum())}
        rows.append(row)
    totals = {column: sum(row[column] for row in rows) for column in ("points", *trials)}
    print_table([*rows, {"scan": "all", **totals}])


def score_ct_consistency(arguments):
    """Compare a CT's result with those of perturbed copies, by the mean Dice of the seven main structures."""
    rows = []
    for name in CT_SCORED_CASES:
        image = sitk.ReadImage(get_ct_path(DATA_DIRECTORY, name))
        model = build_model_without(Modality.CT, (name,), arguments.cache)
        reference, _, _ = segment_image(image, model)
        positions = compute_voxel_positions_3xn(reference.grid)
        row: dict[str, Any] = {"scan": name}
        for perturbation, (perturbed_image, matrix, translation) in perturb_ct(image, reference).items():
            labels, _, _ = segment_image(perturbed_image, model)
            prediction = labels.sample_nearest_3xn(transform_points_3xn(matrix, translation, positions))
            dice = [compute_overlap(prediction, reference.values, [label])["dice"] for label in MAIN_LABELS]
            row[perturbation] = float(np.mean(dice))
        rows.append(row)
    print_table(rows)


def perturb_ct(image, labels):
    """Return by name: a perturbed image, and the matrix and translation that map the original's points into it."""
    identity = (np.eye(3), np.zeros(3))
    heart_voxels = np.argwhere(np.isin(labels.values, MAIN_LABELS))
    margin_voxels = np.ceil(10 / labels.grid.spacing).astype(int)
    lower = np.maximum(heart_voxels.min(axis=0) - margin_voxels, 0)
    upper = heart_voxels.max(axis=0) + margin_voxels + 1
    perturbations = {"cropped": (image[tuple(map(slice, lower[::-1].tolist(), upper[::-1].tolist()))], *identity)}

    center = labels.grid.to_world(heart_voxels.mean(axis=0))
    for axis_name, axis in zip("LPS", np.eye(3), strict=True):
        rotation = sitk.VersorTransform(axis, np.radians(15), center)
        matrix = np.reshape(rotation.GetMatrix(), (3, 3)).T
        rotated = sitk.Resample(image, rotation, sitk.sitkLinear, -1024)
        perturbations[f"rotated about {axis_name}"] = (rotated, matrix, center - matrix @ center)

    padded = read_scan(sitk.ConstantPad(image, (40, 40, 0), (40, 40, 0), -1000))
    voxels = padded.voxels[0].copy()
    left_mm, posterior_mm, _ = compute_voxel_positions_3xn(padded.grid)
    voxels[np.abs(posterior_mm - posterior_mm[voxels > -300].max() - 12) < 4] = 300
    voxels[np.hypot(left_mm - left_mm.mean(), posterior_mm - posterior_mm.mean()) > np.ptp(left_mm) / 2] = -3024
    return {**perturbations, "table and padding": (to_sitk(voxels, padded.grid), *identity)}


def score_warnings(arguments):
    """Run the shipped MRI atlas on HVSMR's malformed hearts. The network was trained on them, so it is not used."""
    model = replace(load_shipped_atlas_model(Modality.MRI), network=None)
    print_malformed_heart_outcomes(lambda path: segment_image(path, model)[:2])


def score_malformed(arguments):
    """Score the validation hearts with a fine network that never saw them, and with the shipped coarse one alone."""
    network = create_training_pipeline(arguments.cache).train_network(HVSMR_NORMAL_VALIDATION_CASES)
    model = replace(load_shipped_atlas_model(Modality.MRI), network=network)
    class_labels = np.array([0, *(structures[0].label for structures in NETWORK_CLASSES)], np.uint8)
    rows = []
    for name in (*HVSMR_MALFORMED_VALIDATION_CASES, *HVSMR_NORMAL_VALIDATION_CASES):
        case = get_hvsmr_case(DATA_DIRECTORY, name)
        reference = read_case_labels(case)
        scan = read_scan(case.image_path)
        localization = localize_heart(
            extract_frame_volume(scan, 0), model, WholeHeartOptions(), DEFAULT_SETTINGS, ignore_progress
        )
        prediction = predict_heart(model.coarse_network, localization)
        assert prediction is not None
        _, prediction = propagate_to_prediction(model, localization, prediction, DEFAULT_SETTINGS)
        coarse_classes = prediction.sample_classes(replace(scan.grid, origin=scan.grid.origin - localization.origin))
        (frame,) = segment_frame(scan, 0, model, WholeHeartOptions()).frames
        scores = score_labels(Volume(frame.labels, scan.grid), reference, is_hvsmr=True, with_surface_errors=False)
        # A withheld structure's Dice is in parentheses.
        withheld_keys = [get_structure(label).key for label in frame.unmeasured]
        cells = {key: ("({:.2f})" if key in withheld_keys else "{:.2f}").format(scores[key]["dice"]) for key in scores}
        rows.append(
            {
                "case": name,
                "coarse": compute_mean_dice(Volume(class_labels[coarse_classes], scan.grid), reference),
                "dice": average_structures(scores),
                **{structure.key: cells.get(structure.key, "") for structure in HVSMR_SCORED_STRUCTURES},
                "warnings": " ".join(sorted({warning.code for warning in frame.warnings})),
            }
        )
        print_progress(str(rows[-1]))
    print_table(rows)


PARTS = {
    "network": score_network,
    "pool": score_pool,
    "stages": score_stages,
    "mean_atlas": score_mean_atlas,
    "decathlon": score_decathlon,
    "ct": score_ct_points,
    "same_ct": score_ct_consistency,
    "malformed": score_malformed,
    "warnings": score_warnings,
}


if __name__ == "__main__":
    run_parts(__doc__, PARTS)
