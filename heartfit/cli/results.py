"""The arguments, the early validation and the output of the commands that write one result directory."""

from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import TYPE_CHECKING

from heartfit.cli.arguments import add_export_argument, get_export_formats, parse_nonnegative_float
from heartfit.cli.console import print_result
from heartfit.io.atomic import check_directory_empty
from heartfit.io.demographics import check_heart_rate, parse_sex, validate_age, validate_body_size
from heartfit.io.image_files.suffixes import is_image_file
from heartfit.options import PathName

if TYPE_CHECKING:
    from heartfit.result.result import Result

METADATA_KEYWORDS = ("label", "height_cm", "weight_kg", "heart_rate_bpm", "age_years", "sex", "conclusion", "ed", "es")


def add_result_arguments(parser: ArgumentParser) -> None:
    """Add `--export`, `--identity`, and one flag for each of `METADATA_KEYWORDS`."""
    add_export_argument(parser)
    group = parser.add_argument_group("case metadata")
    group.add_argument("--case", dest="label", metavar="TEXT", help="a label for the report and the tables")
    for flag, keyword, unit in (
        ("--height", "height_cm", "CM"),
        ("--weight", "weight_kg", "KG"),
        ("--heart-rate", "heart_rate_bpm", "BPM"),
        ("--age", "age_years", "YEARS"),
    ):
        description = "default: from a DICOM header"
        group.add_argument(flag, dest=keyword, type=parse_nonnegative_float, metavar=unit, help=description)
    group.add_argument("--sex", metavar="SEX", help="male or female (default: from a DICOM header)")
    group.add_argument("--conclusion", metavar="TEXT", help="the conclusion in the report")
    group.add_argument("--identity", action="store_true", help="name the patient in the report, from the DICOM header")
    group.add_argument("--ed", type=int, metavar="N", help="the frame of end diastole (default: largest LV)")
    group.add_argument("--es", type=int, metavar="N", help="the frame of end systole (default: smallest LV)")


def get_dicom_path(image_path: PathName) -> Path | None:
    """Return `image_path`, or None if it names a NIfTI, NRRD or MetaImage file."""
    return None if is_image_file(Path(image_path)) else Path(image_path)


def check_result_arguments(arguments: Namespace, dicom_path: Path | None) -> None:
    """Raise `InputError` before the segmentation for arguments that `save_and_print_result` would reject."""
    check_directory_empty(arguments.output_directory)
    if export_formats := get_export_formats(arguments):
        from heartfit.io.results.exports import check_export_formats

        check_export_formats(export_formats, dicom_path)
    if arguments.identity:
        from heartfit.io.results.exports import check_identity_source

        check_identity_source(arguments.identity, dicom_path)
    validate_body_size(arguments.height_cm, arguments.weight_kg)
    check_heart_rate(arguments.heart_rate_bpm)
    validate_age(arguments.age_years)
    parse_sex(arguments.sex)


def save_and_print_result(result: "Result", arguments: Namespace, dicom_path: Path | None) -> None:
    """Add the case metadata, write the result directory and its exports, and print the summary."""
    from heartfit.api.results import save, with_details

    metadata = {keyword: value for keyword in METADATA_KEYWORDS if (value := getattr(arguments, keyword)) is not None}
    result = with_details(result, **metadata)
    export_formats = get_export_formats(arguments)
    save(
        result,
        arguments.output_directory,
        export=export_formats,
        dicom=dicom_path,
        series=arguments.series,
        identity=arguments.identity,
    )
    print_result(result, arguments.parser)
