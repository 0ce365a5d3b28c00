import os
import shutil
import subprocess

import pytest

OPTIONS = (
    "--headless",
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
)


def run_chromium(page_path, profile_directory, *options):
    """Open a local file in a headless browser, or skip the test if there is none."""
    browser = shutil.which("chromium")
    if not browser:
        pytest.skip("needs chromium")
    if hasattr(os, "geteuid") and os.geteuid() == 0:
        options += ("--no-sandbox",)
    command = [browser, *OPTIONS, f"--user-data-dir={profile_directory}", *options, page_path.as_uri()]
    subprocess.run(command, check=True, capture_output=True, timeout=120)
