"""Times every feature through every interface, on small and large inputs, and prints Markdown tables.

python benchmarks/speed.py DATA [--only command-line batch python slicer] [--steps REGEX]

It takes about five minutes on two idle cores. `slicer` needs the headless Slicer host. A step that fails prints its
error, and the others continue. Peak memory is that of the largest single process.
"""

import re
import shutil
import subprocess
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory

from common import build_heartfit_command, create_parser, print_markdown_row, print_markdown_table, run_measured_process

import heartfit

# No model was trained or tuned on these scans. Every public CT went into the shipped CT models.
SHORT_AXIS_FRAME = "acdc/patient035/patient035_frame01"
WHOLE_HEART_MRI = "decathlon/la_005_image.nii.gz"
ACDC_PATIENT_NUMBERS = range(5, 101, 5)
DECATHLON_NUMBERS = ("003", "005", "007", "009")
CINE_FRAME_COUNT = 25
# A step is repeated until either limit is reached, and its median is reported.
MAX_REPEAT_COUNT = 3
MAX_REPEAT_SECONDS = 3.0


@dataclass(frozen=True)
class StepTimer:
    """Times the steps whose name matches `step_pattern`, and prints a table row for each."""

    data_directory: Path
    work_directory: Path
    step_pattern: str

    def time_command(self, name, *arguments, output_suffix="", save_as=None):
        """Time a `heartfit` command in a new process.

        Args:
            name: The step's name.
            *arguments: The command line, without --out.
            output_suffix: The suffix of the path that is passed as --out. If None, --out is not added.
            save_as: Keep the output in the work directory under this name, for later steps.
        """

        def run_command(output_stem):
            output_path = f"{output_stem}{output_suffix or ''}"
            output_arguments = [] if output_suffix is None else ["--out", output_path]
            status, lines, cpu_seconds, peak_mb = run_measured_process(
                build_heartfit_command(*arguments, *output_arguments)
            )
            if status:
                raise RuntimeError(lines[-1] if lines else f"exit status {status}")
            if save_as and not (self.work_directory / save_as).exists():
                Path(output_path).rename(self.work_directory / save_as)
            shutil.rmtree(output_path, ignore_errors=True)
            return cpu_seconds, peak_mb

        self._time_step(name, run_command, MAX_REPEAT_COUNT)

    def time_call(self, name, function, max_repeat_count=MAX_REPEAT_COUNT):
        """Time a function of a new output path. Return its last value, or None if it was skipped or failed."""
        value = None

        def call_function(output_path):
            nonlocal value
            start_time = time.process_time()
            value = function(output_path)
            return time.process_time() - start_time, ""

        self._time_step(name, call_function, max_repeat_count)
        return value

    def _time_step(self, name, run_step, max_repeat_count):
        """`run_step` takes a new output path, and returns its CPU seconds and peak MB."""
        if not re.search(self.step_pattern, name):
            return
        runs: list[tuple[float, float, int | str]] = []
        try:
            while len(runs) < max_repeat_count and sum(seconds for seconds, _, _ in runs) < MAX_REPEAT_SECONDS:
                output_path = self.work_directory / str(time.time_ns())
                start_time = time.perf_counter()
                cpu_seconds, peak_mb = run_step(output_path)
                runs.append((time.perf_counter() - start_time, cpu_seconds, peak_mb))
        except Exception as error:
            print_markdown_row([name, f"failed: {error}", "", ""])
            return
        seconds, cpu_seconds, peak_mb = sorted(runs)[(len(runs) - 1) // 2]
        print_markdown_row([name, f"{seconds:.2f}", f"{cpu_seconds:.2f}", peak_mb])


def write_inputs(data_directory, work_directory):
    """Write a long cine, two study lists, and two large CTs: one of the chest, also as DICOM, and one of the heart."""
    import numpy as np
    import SimpleITK as sitk

    cine = sitk.ReadImage(data_directory / "acdc/patient090/patient090_4d.nii.gz")
    frame_indices = np.linspace(0, cine.GetSize()[3], CINE_FRAME_COUNT, endpoint=False)
    sitk.WriteImage(sitk.JoinSeries([cine[..., int(index)] for index in frame_indices]), work_directory / "cine.nii.gz")
    stack_paths = [f"{data_directory}/acdc/patient{number:03d}" for number in ACDC_PATIENT_NUMBERS]
    (work_directory / "stacks.csv").write_text("\n".join(["path", *stack_paths]))
    mri_paths = [f"{data_directory}/decathlon/la_{number}_image.nii.gz" for number in DECATHLON_NUMBERS]
    (work_directory / "mris.csv").write_text("\n".join(["path", *mri_paths]))
    chest = create_large_ct(data_directory, width_mm=400, height_mm=300)
    sitk.WriteImage(chest, work_directory / "chest.nii")
    sitk.WriteImage(chest, work_directory / "chest.nii.gz", useCompression=True, compressionLevel=1)
    write_ct_series(chest, work_directory / "dicom")
    sitk.WriteImage(create_large_ct(data_directory, width_mm=200, height_mm=150), work_directory / "cardiac.nii")


def create_large_ct(data_directory, width_mm, height_mm):
    """Return 512 x 512 x 300 voxels of a real CT, with noise, a table, and padding outside the scanner's circle."""
    import numpy as np
    import SimpleITK as sitk

    size = np.array([512, 512, 300])
    spacing_mm = np.array([width_mm, width_mm, height_mm]) / size
    heart_center_mm = np.array([25.0, 125.0, 920.0])
    resampled = sitk.Resample(
        sitk.ReadImage(data_directory / "ct" / "LUNGx-CT004.nii.gz"),
        size.tolist(),
        outputOrigin=heart_center_mm - spacing_mm * size / 2,
        outputSpacing=spacing_mm,
        outputDirection=np.eye(3).ravel(),
        defaultPixelValue=-1000,
        outputPixelType=sitk.sitkInt16,
    )
    voxels = sitk.GetArrayFromImage(resampled)
    rows, columns = np.indices((512, 512)) - 255.5
    voxels += np.random.default_rng(0).integers(-25, 26, voxels.shape, np.int16)
    voxels[:, np.abs(rows * spacing_mm[1] - 150) < 3] = 300
    voxels[:, np.hypot(rows, columns) > 256] = -3024
    image = sitk.GetImageFromArray(voxels)
    image.CopyInformation(resampled)
    return image


def write_ct_series(image, output_directory):
    """Write an axial image as one DICOM file per slice."""
    import SimpleITK as sitk

    output_directory.mkdir()
    writer = sitk.ImageFileWriter()
    writer.KeepOriginalImageUIDOn()
    for index in range(image.GetDepth()):
        position = image.TransformIndexToPhysicalPoint((0, 0, index))
        tags = {
            "0008|0060": "CT",
            "0020|000d": "1.2.3",
            "0020|000e": "1.2.3.1",
            "0020|0013": str(index + 1),
            "0020|0032": "\\".join(f"{coordinate:.4f}" for coordinate in position),
            "0020|0037": r"1\0\0\0\1\0",
        }
        slice_image = image[:, :, index]
        for tag, value in tags.items():
            slice_image.SetMetaData(tag, value)
        writer.SetFileName(output_directory / f"{index:03d}.dcm")
        writer.Execute(slice_image)


def time_commands(timer):
    """Time each command other than `batch`."""
    data = timer.data_directory
    work = timer.work_directory
    time_command = timer.time_command
    frame = f"{data / SHORT_AXIS_FRAME}.nii.gz"
    mri = data / WHOLE_HEART_MRI
    chest = work / "chest.nii"
    landmarks = ("--landmarks", f"{data / SHORT_AXIS_FRAME}.mrk.json")
    acdc_labels = ("--labels", "lv=3,rv=1,lv_wall=2")
    time_command("`--help`", "--help", output_suffix=None)
    time_command("`demo`", "demo")
    time_command("`myocardium`: one frame", "myocardium", frame)
    time_command("… `--method adaboost`, with landmarks", "myocardium", frame, "--method", "adaboost", *landmarks)
    time_command(f"… {CINE_FRAME_COUNT} frames of 7 slices", "myocardium", work / "cine.nii.gz")
    time_command("… 20 frames of 12 slices, from DICOM", "myocardium", data / "sunnybrook" / "SCD0000101")
    time_command("… 25 frames with long-axis cines, from DICOM", "myocardium", data / "bivme")
    time_command("… the same, `--export dicom-sr`", "myocardium", data / "bivme", "--export", "dicom-sr")
    time_command("`whole-heart`: MRI", "whole-heart", mri, save_as="mri")
    time_command("… MRI, `--method mesh`", "whole-heart", mri, "--method", "mesh")
    time_command("… MRI, `--method saps`", "whole-heart", mri, "--method", "saps")
    time_command("… chest CT", "whole-heart", chest, save_as="ct")
    time_command("… chest CT, `--method mesh`", "whole-heart", chest, "--method", "mesh")
    time_command("… chest CT, from `.nii.gz`", "whole-heart", work / "chest.nii.gz")
    time_command("… chest CT, from DICOM", "whole-heart", work / "dicom")
    time_command("… cardiac CT", "whole-heart", work / "cardiac.nii")
    time_command("… cardiac CT, `--method mesh`", "whole-heart", work / "cardiac.nii", "--method", "mesh")
    time_command("`measure`: short-axis labels", "measure", f"{data / SHORT_AXIS_FRAME}_gt.nii.gz", *acdc_labels)
    time_command("… the MRI's result, `--wall-thickness`", "measure", work / "mri", "--wall-thickness")
    time_command("… the chest CT's result, `--export nifti,stl`", "measure", work / "ct", "--export", "nifti,stl")
    time_command("`export pool`: chest CT", "export", "pool", work / "ct", output_suffix=".stl")
    time_command("`export shell`: chest CT", "export", "shell", work / "ct", output_suffix=".stl")
    time_command("`export planes`: chest CT", "export", "planes", work / "ct")
    time_command("`evaluate myocardium`: 4 frames", "evaluate", "myocardium", data / "acdc", "--only", "patient0[35]5")


def time_batches(timer):
    """Time `heartfit batch` for both pipelines."""
    work = timer.work_directory
    name = f"{len(ACDC_PATIENT_NUMBERS)} patients' stacks, at ED and ES"
    timer.time_command(name, "batch", work / "stacks.csv", save_as="cohort")
    timer.time_command("… its table again", "batch", work / "cohort", "--out", work / "cohort", output_suffix=None)
    timer.time_command("… `shapes`", "shapes", work / "cohort")
    timer.time_command(f"{len(DECATHLON_NUMBERS)} whole-heart MRIs", "batch", work / "mris.csv")


def time_python_functions(timer):
    """Time the Python interface, in a process that has not yet imported HeartFit's libraries."""
    time_call = timer.time_call
    time_call("Import every public function", lambda _: [getattr(heartfit, name) for name in dir(heartfit)], 1)
    from heartfit.io.images import read_scan

    time_call("Read a cine of 240 DICOM files", lambda _: read_scan(timer.data_directory / "sunnybrook" / "SCD0000101"))
    time_call("Read a CT of 300 DICOM files", lambda _: read_scan(timer.work_directory / "dicom"))
    stack = read_scan(f"{timer.data_directory / SHORT_AXIS_FRAME}.nii.gz")
    result = time_call("`segment_myocardium`: one frame", lambda _: heartfit.segment_myocardium(stack))
    time_call("… `propose_landmarks`", lambda _: heartfit.propose_landmarks(stack))
    time_call("… `correct`", lambda _: heartfit.correct(result, stack, 0, heartfit.Corrections(left_out=(4,))))
    time_result_functions(timer, result)
    time_cine_functions(timer)

    chest = time_call("Read the chest CT's `.nii`", lambda _: read_scan(timer.work_directory / "chest.nii"))
    time_call("`segment_whole_heart`: chest CT, `mesh`", lambda _: heartfit.segment_whole_heart(chest, method="mesh"))
    heart = time_call("`segment_whole_heart`: chest CT", lambda _: heartfit.segment_whole_heart(chest))
    time_call("… `with_wall_thickness`", lambda _: heartfit.with_wall_thickness(heart))
    time_call("… `cast`", lambda _: heartfit.cast(heart))
    time_call("… `reslice` to the short axis", lambda _: heartfit.reslice(heart, "short-axis"))
    time_result_functions(timer, heart)


def time_cine_functions(timer):
    """Time a cine with long-axis views, and its corrections."""
    import numpy as np

    time_call = timer.time_call
    scan_directory = timer.data_directory / "bivme"
    cine = time_call("`segment_myocardium`: cine with long axes", lambda _: heartfit.segment_myocardium(scan_directory))
    if cine is None:
        return
    lv_indices = np.argwhere(cine.frames[0].labels == 1)
    middle_index = lv_indices[len(lv_indices) // 2]
    corrections = heartfit.Corrections(pins=(heartfit.Pin(1, cine.grid.to_world(middle_index)),))
    time_call("… `correct` with a pin", lambda _: heartfit.correct(cine, cine.scan, 0, corrections))
    time_call("… `with_base`, carried to all frames", lambda _: heartfit.with_base(cine, 0, 1, int(middle_index[0])))
    time_call("… `find_questions`", lambda _: heartfit.find_questions(cine))
    time_call("… `save`, with the report", lambda output_directory: heartfit.save(cine, output_directory))


def time_result_functions(timer, result):
    """Time what both pipelines do with a result of one frame."""
    from heartfit.report.report import render_report
    from heartfit.result.surfaces import extract_frame_surfaces

    def copy_result():
        """A frame caches its measurements, so each step needs a new one."""
        return replace(result, frames=(replace(result.frames[0]),))

    def save_result(output_directory):
        heartfit.save(copy_result(), output_directory)
        return output_directory

    def refit_to_shifted_labels(_):
        shifted_labels = result.frames[0].labels[..., [0, *range(result.grid.shape[2] - 1)]]
        return heartfit.refit_to_labels(result, 0, shifted_labels)

    timer.time_call("… surfaces from its labels", lambda _: extract_frame_surfaces(copy_result().frames[0], result))
    timer.time_call("… `measure`", lambda _: heartfit.measure(copy_result()))
    timer.time_call("… its report, with `measure`", lambda _: render_report(copy_result()))
    directory = timer.time_call("… `save`, with the report", save_result)
    timer.time_call("… `load`", lambda _: heartfit.load(directory))
    timer.time_call("… `refit_to_labels`", refit_to_shifted_labels)


def time_slicer(timer):
    """Run `slicer_speed.py`, which prints its own table."""
    subprocess.run([sys.executable, Path(__file__).with_name("slicer_speed.py"), timer.data_directory], check=False)


PARTS = {"command-line": time_commands, "batch": time_batches, "python": time_python_functions, "slicer": time_slicer}


def main():
    parser = create_parser(__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--only", nargs="+", choices=PARTS, default=list(PARTS))
    parser.add_argument("--steps", default="", metavar="REGEX", help="only the steps whose name matches")
    arguments = parser.parse_args()
    with TemporaryDirectory() as work_directory:
        timer = StepTimer(arguments.data.resolve(), Path(work_directory), arguments.steps)
        # Each part runs in a new process. This one stays small, since a child's peak memory starts at its parent's.
        with ProcessPoolExecutor(1, max_tasks_per_child=1) as pool:
            pool.submit(write_inputs, timer.data_directory, timer.work_directory).result()
            for name in arguments.only:
                print(f"\n### {name.replace('-', ' ').capitalize()}\n", flush=True)
                if name != "slicer":
                    print_markdown_table(["Step", "Seconds", "Processor seconds", "Peak MB"])
                pool.submit(PARTS[name], timer).result()


if __name__ == "__main__":
    main()
