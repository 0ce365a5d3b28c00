"""CPU time to read a DICOM cine and a CT, and the number of new processes that hang or abort in their first read.

python benchmarks/dicom_reading.py DATA [--process-count N]
"""

import subprocess
import sys
import time
from collections import Counter
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from common import create_parser
from input_size import write_ct, write_dicom_series

from heartfit.geometry.grid import Grid
from heartfit.io.images import read_scan

REPEAT_COUNT = 3
TIMEOUT_SECONDS = 120
READ_SCRIPT = "import sys; from heartfit.io.images import read_scan; read_scan(sys.argv[1])"


def measure_cpu_seconds(directory):
    durations = []
    for _ in range(REPEAT_COUNT):
        start = time.process_time()
        read_scan(directory)
        durations.append(time.process_time() - start)
    return min(durations)


def write_small_cine(data_directory, output_directory):
    """Write 66 small files, which the reader decodes in several batches."""
    grid = Grid((6, 8, 8), np.zeros(3), np.diag([10.0, 2, 2])[:, ::-1])
    pixels = np.arange(64).reshape(8, 8)
    images = ((slice_index, 70 * frame_index, pixels) for slice_index in range(6) for frame_index in range(11))
    write_dicom_series(data_directory, output_directory, grid, images)


def read_in_new_process(directory):
    """Return the exit status, or "timeout"."""
    try:
        return subprocess.run([sys.executable, "-c", READ_SCRIPT, directory], timeout=TIMEOUT_SECONDS).returncode
    except subprocess.TimeoutExpired:
        return "timeout"


def main():
    parser = create_parser(__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--process-count", type=int, default=400)
    arguments = parser.parse_args()
    print(f"Cine of 240 files: {measure_cpu_seconds(arguments.data / 'sunnybrook' / 'SCD0000101'):.2f} s", flush=True)
    with TemporaryDirectory() as directory:
        write_ct(arguments.data, Path(directory), slice_count=300, slice_spacing_mm=1.0)
        print(f"CT of 300 files: {measure_cpu_seconds(directory):.2f} s", flush=True)
    with TemporaryDirectory() as directory:
        write_small_cine(arguments.data, Path(directory))
        statuses = Counter(read_in_new_process(directory) for _ in range(arguments.process_count))
        print(f"Processes by exit status: {dict(statuses)}")


if __name__ == "__main__":
    main()
