"""Times whole-heart segmentation: `python benchmarks/whole_heart_speed.py`, with HEARTFIT_DATA set.

It needs the `benchmark` dependency group. Each tool labels five HVSMR cases with the other four as atlases, from
files to labels on the scan's grid, on every core and, except for "process", in this one process. Set
OPENBLAS_NUM_THREADS=1, as the `heartfit` command does; the peers use ITK's threads.
"""

import subprocess
import sys
import time
from collections.abc import Callable
from functools import partial
from importlib import import_module
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import SimpleITK as sitk
from common import create_parser
from whole_heart_common import DATA_DIRECTORY, build_name_pattern, compute_mean_dice

from heartfit.api.segmentation import segment_whole_heart
from heartfit.cli.console import print_progress, print_table
from heartfit.image.volume import Volume
from heartfit.io.datasets.hvsmr import HVSMR_MAPPING
from heartfit.io.datasets.labeled_cases import LabeledCase
from heartfit.options import CaseSelection
from heartfit.training.whole_heart.datasets import HVSMR_SCORED_CASES, get_hvsmr_case, read_case_labels

FIFTH_ATLAS = "pat0"
PEER_SPACING_MM = 2.0


def segment_with_shipped_model(case, atlas_names):
    """The shipped model was trained on these cases, so only its time is meaningful."""
    return segment_whole_heart(case.image_path).frames[0].labels


def segment_in_new_process(case, atlas_names):
    """Run the `heartfit` command, from its start-up to its report. Reading the labels back is timed too."""
    with TemporaryDirectory() as directory:
        output_directory = Path(directory, "result")
        command = [sys.executable, "-m", "heartfit", "whole-heart", case.image_path, "--out", output_directory]
        subprocess.run(command, check=True, capture_output=True)
        return sitk.GetArrayFromImage(sitk.ReadImage(output_directory / "labels.seg.nrrd"))


def segment_with_atlas_pool(case, atlas_names):
    """Run HeartFit's MAPS."""
    selection = CaseSelection(only=build_name_pattern(atlas_names))
    return segment_whole_heart(case.image_path, model=DATA_DIRECTORY / "hvsmr", cases=selection).frames[0].labels


def segment_with_peer(register, case, atlas_names, extra_atlas_names=()):
    """Fuse the atlases by majority vote. `register` returns the transform from the fixed to the moving image."""
    target = sitk.ReadImage(case.image_path, sitk.sitkFloat32)
    fixed = downsample_image(target)
    warped_labels = []
    for name in (*atlas_names, *extra_atlas_names):
        atlas = get_hvsmr_case(DATA_DIRECTORY, name)
        transform = register(fixed, downsample_image(sitk.ReadImage(atlas.image_path, sitk.sitkFloat32)))
        labels = sitk.ReadImage(atlas.labels_path, sitk.sitkUInt8)
        warped_labels.append(sitk.GetArrayFromImage(sitk.Resample(labels, target, transform, sitk.sitkNearestNeighbor)))
    votes = [np.sum(np.equal(warped_labels, value), axis=0, dtype=np.uint8) for value in (0, *HVSMR_MAPPING)]
    return np.array([0, *HVSMR_MAPPING.values()], np.uint8)[np.argmax(votes, axis=0)]


def downsample_image(image):
    """Return a SimpleITK image at `PEER_SPACING_MM`."""
    size = np.rint(np.multiply(image.GetSize(), image.GetSpacing()) / PEER_SPACING_MM).astype(int)
    return sitk.Resample(
        sitk.SmoothingRecursiveGaussian(image, 0.7),
        size.tolist(),
        outputOrigin=image.GetOrigin(),
        outputSpacing=[PEER_SPACING_MM] * 3,
        outputDirection=image.GetDirection(),
    )


def register_with_greedy(fixed, moving):
    """Run greedy's affine and deformable registration."""
    from picsl_greedy import Greedy3D

    greedy = Greedy3D()
    common_arguments = "-i fixed moving -m NCC 2x2x2 -n 100x50x10 -V 0"
    greedy.execute(
        f"{common_arguments} -a -dof 12 -ia-image-centers -o affine", fixed=fixed, moving=moving, affine=None
    )
    greedy.execute(f"{common_arguments} -it affine -o warp", warp=None)
    greedy.execute("-rf fixed -r warp affine -rc composite -V 0", composite=None)
    return sitk.DisplacementFieldTransform(sitk.Cast(greedy["composite"], sitk.sitkVectorFloat64))


def register_with_elastix(fixed, moving):
    """Run elastix's default affine and B-spline registration."""
    import itk

    def convert_to_itk(image):
        itk_image = itk.image_from_array(sitk.GetArrayFromImage(image))
        itk_image.SetOrigin(image.GetOrigin())
        itk_image.SetSpacing(image.GetSpacing())
        itk_image.SetDirection(np.reshape(image.GetDirection(), (3, 3)))
        return itk_image

    stages = itk.ParameterObject.New()
    stages.AddParameterMap(stages.GetDefaultParameterMap("affine"))
    stages.AddParameterMap(stages.GetDefaultParameterMap("bspline", 4, 12.0))
    stages.SetParameter(0, "AutomaticTransformInitialization", "true")
    _, transform = itk.elastix_registration_method(
        convert_to_itk(fixed), convert_to_itk(moving), parameter_object=stages
    )
    with TemporaryDirectory() as directory:
        displacements = itk.transformix_deformation_field(convert_to_itk(moving), transform, output_directory=directory)
    field = sitk.GetImageFromArray(itk.array_from_image(displacements).astype(float), isVector=True)
    field.CopyInformation(fixed)
    return sitk.DisplacementFieldTransform(field)


TOOLS: dict[str, Callable[[LabeledCase, list[str]], np.ndarray]] = {
    "default": segment_with_shipped_model,
    "process": segment_in_new_process,
    "maps": segment_with_atlas_pool,
    "greedy": partial(segment_with_peer, register_with_greedy),
    "greedy-5": partial(segment_with_peer, register_with_greedy, extra_atlas_names=[FIFTH_ATLAS]),
    "elastix": partial(segment_with_peer, register_with_elastix),
}


def time_tool(tool_name, case_names):
    """Return one row per case, and a row of means."""
    if tool_name == "elastix":
        # ITK loads its libraries on first use, which takes many seconds and belongs to no case.
        import_module("itk").ParameterObject.New()
    rows = []
    for name in case_names:
        case = get_hvsmr_case(DATA_DIRECTORY, name)
        start_time = time.perf_counter()
        labels = TOOLS[tool_name](case, [other for other in HVSMR_SCORED_CASES if other != name])
        seconds = time.perf_counter() - start_time
        reference = read_case_labels(case)
        dice = (
            np.nan
            if tool_name in ("default", "process")
            else compute_mean_dice(Volume(labels, reference.grid), reference)
        )
        rows.append({"tool": tool_name, "case": name, "dice": dice, "seconds": seconds})
        print_progress(str(rows[-1]))
    means = {column: float(np.mean([row[column] for row in rows])) for column in ("dice", "seconds")}
    return [*rows, {"tool": tool_name, "case": "mean", **means}]


def main():
    parser = create_parser(__doc__)
    parser.add_argument("--tools", nargs="+", choices=TOOLS, default=list(TOOLS))
    parser.add_argument("--cases", nargs="+", default=HVSMR_SCORED_CASES)
    arguments = parser.parse_args()
    print_table([row for tool_name in arguments.tools for row in time_tool(tool_name, arguments.cases)])


if __name__ == "__main__":
    main()
