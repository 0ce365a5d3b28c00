import os
from pathlib import Path

import pytest

from heartfit.api.segmentation import segment_myocardium
from heartfit.io.images import to_sitk
from heartfit.myocardium.model import MedialModel
from heartfit.myocardium.phantom import generate_phantom


@pytest.fixture(scope="session")
def data():
    """The directory of real scans."""
    if not os.environ.get("HEARTFIT_DATA"):
        pytest.skip("needs real scans: set HEARTFIT_DATA to their directory")
    return Path(os.environ["HEARTFIT_DATA"])


@pytest.fixture(scope="session")
def priors():
    return MedialModel.load().priors


@pytest.fixture(scope="session")
def phantom(priors):
    """A synthetic short-axis scan with its true labels and landmarks."""
    return generate_phantom(priors)


@pytest.fixture(scope="session")
def phantom_image(phantom):
    return to_sitk(phantom.voxels, phantom.grid)


@pytest.fixture(scope="session")
def phantom_result(phantom, phantom_image):
    return segment_myocardium(phantom_image, phantom.landmarks)


def pytest_addoption(parser):
    parser.addoption("--no-skips", action="store_true", help="fail the run if any test is skipped")


def pytest_sessionfinish(session):
    reporter = session.config.pluginmanager.get_plugin("terminalreporter")
    if session.config.getoption("--no-skips") and reporter.stats.get("skipped"):
        session.exitstatus = pytest.ExitCode.TESTS_FAILED
