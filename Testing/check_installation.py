"""Installs HeartFit as users do, outside the checkout and with only its run-time dependencies, and runs both pipelines.

python Testing/check_installation.py DATA [PYTHON ...]

Each interpreter gets one clean environment for a built wheel, and one for `pip install git+file://...`.
Both take the last commit, not the working tree.
"""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
RUNS = {
    "myocardium": ("sunnybrook/SCD0000101", "lv_volume", (150, 210)),
    "whole-heart": ("decathlon/la_005_image.nii.gz", "la_volume", (50, 200)),
}


def run_command(*command, directory):
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    process = subprocess.run(list(map(str, command)), cwd=directory, env=environment, capture_output=True, text=True)
    if process.returncode:
        sys.exit(f"{' '.join(process.args)} failed:\n{process.stdout}{process.stderr}")
    return process.stdout.strip()


def check_installation(python, source, data):
    with tempfile.TemporaryDirectory() as directory:
        run_command(python, "-m", "venv", "environment", directory=directory)
        scripts_directory = Path(directory, "environment", "Scripts" if os.name == "nt" else "bin")
        run_command(scripts_directory / "pip", "install", "--no-compile", source, directory=directory)
        for command, (scan, key, (low, high)) in RUNS.items():
            run_command(
                scripts_directory / "heartfit",
                command,
                data / scan,
                "--frame",
                0,
                "--out",
                command,
                directory=directory,
            )
            values = json.loads(Path(directory, command, "measurements.json").read_text())["measurements"]
            value = next(measurement["value"] for measurement in values if measurement["key"] == key)
            print(
                f"{run_command(python, '--version', directory=directory)}, {Path(source).name}: {key} = {value}",
                flush=True,
            )
            if not low < value < high or not Path(directory, command, "report.html").exists():
                sys.exit(f"{key} is not between {low} and {high}, or has no report.")


def main(data, *pythons):
    commit = f"git+{ROOT.as_uri()}@{run_command('git', 'rev-parse', 'HEAD', directory=ROOT)}"
    with tempfile.TemporaryDirectory() as directory:
        run_command(sys.executable, "-m", "pip", "wheel", "--no-deps", commit, directory=directory)
        for python in pythons or [sys.executable]:
            for source in (*Path(directory).glob("*.whl"), commit):
                check_installation(python, source, Path(data).resolve())


if __name__ == "__main__":
    main(*sys.argv[1:])
