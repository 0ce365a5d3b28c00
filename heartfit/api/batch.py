"""Segmentation of a cohort, study by study. The caller's `JobRunner` decides where the studies run."""

import hashlib
import logging
import os
import re
import shutil
import uuid
from collections.abc import Callable, Generator, Iterable, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

from heartfit.api.cohort import rebuild
from heartfit.api.results import save, with_details
from heartfit.api.segmentation import segment_scan
from heartfit.errors import InputError, InvalidOptionError, OutputExistsError
from heartfit.image.modality import detect_modality
from heartfit.image.scan import MAX_STACK_SLICES, Scan
from heartfit.io.atomic import check_directory_empty
from heartfit.io.datasets.study_list import Study
from heartfit.io.demographics import validate_body_size
from heartfit.io.filenames import CASES_DIRECTORY, COHORT_LOCK_FILENAME, COHORT_REGISTRY_FILENAME
from heartfit.io.image_files.suffixes import is_image_file
from heartfit.io.images import read_phases
from heartfit.io.models import MODEL_MANIFEST_FILENAME, SHIPPED_MODELS_DIRECTORY
from heartfit.io.results.cohort_lock import lock_cohort
from heartfit.io.results.cohort_registry import CaseRecord, compute_file_digest, read_registry, write_registry
from heartfit.options import (
    BaseConvention,
    ExportFormat,
    Modality,
    MyocardiumMethod,
    MyocardiumOptions,
    PapillaryConvention,
    PathName,
    Pipeline,
    SegmentationOptions,
    WholeHeartMethod,
    WholeHeartOptions,
    parse_choice,
)
from heartfit.report.cohort_table import CohortEntry
from heartfit.result.result import Result

logger = logging.getLogger(__name__)

STAGING_DIRECTORY = ".unfinished"
MAX_DIRECTORY_NAME_LENGTH = 60
# The models of the first release. Its cohorts have digests of these alone.
FIRST_RELEASE_MODEL_NAMES = (
    "appearance-ct",
    "appearance-mri",
    "localiser-ct",
    "localiser-mri",
    "myocardium",
    "whole-heart-ct",
    "whole-heart-mesh",
    "whole-heart-mri",
)


@dataclass(frozen=True, kw_only=True)
class BatchOptions:
    """The options that all studies of a batch share.

    Attributes:
        pipeline: If None, each study's modality and slice count select the pipeline.
        pipeline_options: The options of each pipeline that has the chosen method.
        export: The formats that are exported with each result.
        wall_thickness: Whether wall thickness is measured in whole hearts.
        given_values: The pipeline, stored key and text of each further option as the user gave it, in sorted order.
    """

    pipeline: Pipeline | None
    pipeline_options: Mapping[Pipeline, SegmentationOptions]
    export: tuple[ExportFormat, ...] = ()
    wall_thickness: bool = False
    given_values: tuple[tuple[str, str, str], ...] = ()

    @classmethod
    def parse(
        cls,
        *,
        pipeline: str | None = None,
        model: PathName | None = None,
        method: str | None = None,
        export: Iterable[str] = (),
        wall_thickness: bool = False,
        confirm_spacing: bool = False,
        thickness_prior: str | None = None,
        base: str | None = None,
        papillary: str | None = None,
        **whole_heart_values: Any,
    ) -> Self:
        """Validate the options before any study runs. `whole_heart_values` are fields of `WholeHeartOptions`."""
        chosen_pipeline = parse_choice("pipeline", pipeline, Pipeline) if pipeline else None
        pipelines = [chosen_pipeline] if chosen_pipeline else _find_pipelines_with_method(method)
        pipeline_options: dict[Pipeline, SegmentationOptions] = {}
        if Pipeline.MYOCARDIUM in pipelines:
            pipeline_options[Pipeline.MYOCARDIUM] = MyocardiumOptions.parse(
                model=model,
                method=method,
                confirm_spacing=confirm_spacing,
                thickness_prior=thickness_prior,
                base=base,
                papillary=papillary,
            )
        if Pipeline.WHOLE_HEART in pipelines:
            whole_heart_options = WholeHeartOptions.parse(
                model=model, method=method, confirm_spacing=confirm_spacing, **whole_heart_values
            )
            pipeline_options[Pipeline.WHOLE_HEART] = _resolve_directories(whole_heart_options)
        # Registries store a digest of these keys and values, so they must not change.
        given_values = [
            ("myocardium", "thickness_prior", thickness_prior),
            ("myocardium", "base", base),
            ("myocardium", "papillary", None if papillary == PapillaryConvention.CAVITY else papillary),
            *(
                ("whole-heart", key.replace("localizer", "localiser"), value)
                for key, value in whole_heart_values.items()
            ),
        ]
        return cls(
            pipeline=chosen_pipeline,
            pipeline_options=pipeline_options,
            export=tuple(parse_choice("export", name, ExportFormat) for name in export),
            wall_thickness=wall_thickness,
            given_values=tuple(sorted((name, key, str(value)) for name, key, value in given_values if value)),
        )


@dataclass(frozen=True)
class BatchJob:
    """One study and its result directory. Paths are absolute, so any machine that sees them can run it."""

    study: Study
    directory: Path
    options: BatchOptions


type JobOutcomes = Generator[tuple[BatchJob, str]]
type JobRunner = Callable[[Sequence[BatchJob]], JobOutcomes]
"""Calls `run_job` on each job, and yields the job and its error message as each ends."""


def run_batch(
    studies: Sequence[Study],
    output_directory: Path,
    options: BatchOptions,
    runner: JobRunner,
    progress: Callable[[int, int, str], None],
) -> list[CohortEntry]:
    """Run the studies that have no result in `output_directory` yet, and rebuild the cohort's table and index.

    Args:
        progress: Called with the count of finished studies, the total count and a message.

    Returns:
        Every study of the cohort, those most in need of review first.
    """
    output_directory = Path(os.path.realpath(output_directory))
    # A directory with a lock file is a cohort, even if its first batch has not written the registry yet.
    if not any(os.path.exists(output_directory / name) for name in (COHORT_REGISTRY_FILENAME, COHORT_LOCK_FILENAME)):  # noqa: PTH110
        check_directory_empty(output_directory)
    with lock_cohort(output_directory):
        return _run_locked_batch(studies, output_directory, options, runner, progress)


def _run_locked_batch(
    studies: Sequence[Study],
    output_directory: Path,
    options: BatchOptions,
    runner: JobRunner,
    progress: Callable[[int, int, str], None],
) -> list[CohortEntry]:
    records = _register_studies(studies, output_directory, options)
    cases_directory = output_directory / CASES_DIRECTORY
    # The list's own columns are not sent to a cluster.
    jobs = [
        BatchJob(replace(study, list_columns={}), cases_directory / records[study.id].directory_name, options)
        for study in studies
    ]
    jobs = [job for job in jobs if not job.directory.exists()]
    earlier_count = len(studies) - len(jobs)
    progress(earlier_count, len(studies), f"{earlier_count} finished earlier" if earlier_count else "")
    try:
        with closing(runner(jobs)) as outcomes:
            for finished_count, (job, error) in enumerate(outcomes, start=earlier_count + 1):
                if error:
                    records[job.study.id] = replace(records[job.study.id], error=error)
                    write_registry(output_directory, records.values())
                progress(finished_count, len(studies), f"{job.study.id} failed: {error}" if error else "")
    finally:
        shutil.rmtree(output_directory / STAGING_DIRECTORY, ignore_errors=True)
        entries = rebuild(output_directory)
    return entries


def run_job(job: BatchJob) -> str:
    """Segment one study and save its result. Returns the error message, which is empty on success."""
    try:
        # A cluster repeats a job whose worker died, even if the result was already saved.
        if not job.directory.exists():
            _segment_and_save(job)
    except InputError as error:
        return str(error)
    except Exception as error:  # One study must not end the batch.
        logger.exception("Study %s failed", job.study.id)
        return f"Unexpected {type(error).__name__}: {error}"
    return ""


def _find_pipelines_with_method(method: str | None) -> list[Pipeline]:
    methods: dict[Pipeline, list[str]] = {
        Pipeline.MYOCARDIUM: list(MyocardiumMethod),
        Pipeline.WHOLE_HEART: list(WholeHeartMethod),
    }
    pipelines = [pipeline for pipeline, choices in methods.items() if not method or method in choices]
    if not pipelines:
        names = ", ".join(dict.fromkeys([*MyocardiumMethod, *WholeHeartMethod]))
        raise InvalidOptionError(f"`method='{method}'` is not a valid choice. Choose from {names}.", "method")
    return pipelines


def _resolve_directories(options: WholeHeartOptions) -> WholeHeartOptions:
    """Make each model directory absolute, since a cluster's workers have another working directory."""
    directories: dict[str, Any] = {
        keyword: os.path.realpath(value) for keyword, value in vars(options).items() if isinstance(value, Path)
    }
    return replace(options, **directories)


def _segment_and_save(job: BatchJob) -> None:
    study, options = job.study, job.options
    if study.error:
        raise InputError(study.error)
    validate_body_size(study.metadata.get("height_cm"), study.metadata.get("weight_kg"))
    paths = [study.root / path for path in study.paths]
    scan_type = options.pipeline_options[options.pipeline].scan_type if options.pipeline else None
    result = _segment_study(read_phases(paths, study.series, scan_type), study.frame, options)
    # An ID that comes from a path can contain the patient's name, which must not enter a result.
    result = with_details(result, label=study.id if study.has_explicit_id else "", **study.metadata)
    # A killed worker then leaves files in the staging directory only, never among the cases.
    staged_directory = job.directory.parents[1] / STAGING_DIRECTORY / uuid.uuid4().hex
    dicom = None if is_image_file(paths[0]) else paths[0]
    export = [name for name in options.export if dicom or not name.needs_dicom]
    save(result, staged_directory, export=export, dicom=dicom, series=study.series)
    staged_directory.rename(job.directory)


def _segment_study(scan: Scan, frame: int | None, options: BatchOptions) -> Result:
    is_stack = min(scan.grid.shape) <= MAX_STACK_SLICES and detect_modality(scan.voxels[0]) is Modality.MRI
    pipeline = options.pipeline or (Pipeline.MYOCARDIUM if is_stack else Pipeline.WHOLE_HEART)
    if pipeline not in options.pipeline_options:
        raise InvalidOptionError(f"The study needs the {pipeline} pipeline, which lacks the chosen `method`.", "method")
    result = segment_scan(scan, replace(options.pipeline_options[pipeline], frame=frame))
    if not options.wall_thickness:
        return result
    from heartfit.api.editing import with_wall_thickness  # Deferred: it imports both pipelines.

    return with_wall_thickness(result)


def _register_studies(studies: Sequence[Study], output_directory: Path, options: BatchOptions) -> dict[str, CaseRecord]:
    """Write the registry, and return its records by ID. Earlier results stay, also if they are no longer listed."""
    cases_directory = output_directory / CASES_DIRECTORY
    earlier_records = {}
    if (output_directory / COHORT_REGISTRY_FILENAME).exists():
        for record in read_registry(output_directory):
            if (cases_directory / record.directory_name).exists():
                earlier_records[record.id] = record
    id_by_directory = {record.directory_name.casefold(): record.id for record in earlier_records.values()}
    shared_digest_parts = _list_digest_parts(options, SHIPPED_MODELS_DIRECTORY.glob(f"*/{MODEL_MANIFEST_FILENAME}"))
    first_release_digest_parts = _list_first_release_digest_parts(options)

    records = {}
    for study in studies:
        details = sorted(study.metadata.items())
        record = CaseRecord(
            study.id,
            _build_directory_name(study.id),
            compute_file_digest(study.root / path for path in study.paths),
            _compute_digest(study.series, study.frame, details, *shared_digest_parts),
        )
        stored = earlier_records.get(study.id, record)
        records[study.id] = replace(stored, list_columns=study.list_columns)
        # An empty digest is accepted: the scan of a finished study may since have been archived.
        is_other_scan = record.scan_digest not in ("", stored.scan_digest)
        is_other_study = id_by_directory.get(record.directory_name.casefold(), study.id) != study.id
        if is_other_scan or is_other_study:
            raise _create_conflict_error(cases_directory / record.directory_name, "from another scan")
        # The first release did not read age and sex.
        details = [(key, value) for key, value in details if key not in ("age_years", "sex")]
        first_release_digest = _compute_digest(study.series, study.frame, details, *first_release_digest_parts)
        if stored.options_digest not in (record.options_digest, first_release_digest):
            cause = "with other details, options, exports or models"
            raise _create_conflict_error(cases_directory / record.directory_name, cause)
    records |= {identifier: record for identifier, record in earlier_records.items() if identifier not in records}
    write_registry(output_directory, records.values())
    cases_directory.mkdir(exist_ok=True)
    return records


def _create_conflict_error(directory: Path, cause: str) -> OutputExistsError:
    return OutputExistsError(
        f"'{directory}' was made {cause}. Choose another `output_directory`, or remove that directory to recompute it."
    )


def _list_digest_parts(options: BatchOptions, shipped_manifests: Iterable[Path]) -> tuple[object, ...]:
    """Return the options as plain values. Registries store a digest of these, so types and order must not change."""
    common = next(iter(options.pipeline_options.values()))
    # A manifest contains its model's hash.
    models = [common.model] if common.model else sorted(shipped_manifests)
    return (
        options.pipeline and options.pipeline.value,
        common.method and common.method.value,
        options.wall_thickness,
        list(options.given_values),
        sorted({name.value for name in options.export}),
        compute_file_digest(models),
    )


def _list_first_release_digest_parts(options: BatchOptions) -> tuple[object, ...]:
    """Return `_list_digest_parts` as the first release had them: with its models, and always with whole slices."""
    given_values = tuple(value for value in options.given_values if value[1:] != ("base", BaseConvention.SLICES))
    manifests = (SHIPPED_MODELS_DIRECTORY / name / MODEL_MANIFEST_FILENAME for name in FIRST_RELEASE_MODEL_NAMES)
    return _list_digest_parts(replace(options, given_values=given_values), manifests)


def _build_directory_name(identifier: str) -> str:
    """Return a name that is valid on every file system, and differs between IDs."""
    name = re.sub(r"[^A-Za-z0-9_-]+", "_", identifier)[:MAX_DIRECTORY_NAME_LENGTH]
    return name if name == identifier else f"{name.strip('_')}-{_compute_digest(identifier)[:8]}".lstrip("-")


def _compute_digest(*parts: object) -> str:
    return hashlib.sha256(ascii(parts).encode()).hexdigest()[:16]
