"""The duration of `heartfit batch` on a directory of studies, and its memory use over time. Needs psutil.

python benchmarks/cohort_speed.py DATA/acdc
"""

import resource
import time
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import psutil
from common import build_heartfit_command, create_parser

SAMPLING_INTERVAL_SECONDS = 0.25


def sample_memory(command):
    """Run a command, and return the total resident bytes of its process tree at each sampling time."""
    process = psutil.Popen(command)
    samples = []
    while process.poll() is None:
        with suppress(psutil.NoSuchProcess):
            samples.append(sum(member.memory_info().rss for member in (process, *process.children(recursive=True))))
        time.sleep(SAMPLING_INTERVAL_SECONDS)
    return np.array(samples)


def main():
    parser = create_parser(__doc__)
    parser.add_argument("studies")
    parser.add_argument("--jobs", default="2")
    arguments = parser.parse_args()
    with TemporaryDirectory() as output_directory:
        command = build_heartfit_command(
            "batch", arguments.studies, "--out", output_directory, "--jobs", arguments.jobs
        )
        start_time = time.perf_counter()
        memory_bytes = sample_memory(command)
        seconds = time.perf_counter() - start_time
        report_count = len(list(Path(output_directory).glob("cases/*/report.html")))
        disk_bytes = sum(path.stat().st_size for path in Path(output_directory).rglob("*"))
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    cpu_seconds = usage.ru_utime + usage.ru_stime
    print(f"{report_count} reports in {seconds:.0f} s ({cpu_seconds:.0f} s of CPU), {disk_bytes / 1e6:.0f} MB")
    peaks = ", ".join(f"{quarter.max() / 1e6:.0f}" for quarter in np.array_split(memory_bytes, 4))
    print(f"Peak memory of all processes together in each quarter of the run: {peaks} MB")


if __name__ == "__main__":
    main()
