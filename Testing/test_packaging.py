"""The wheel, and the extension as Slicer builds, installs and discovers it."""

import ast
import glob
import json
import os
import re
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[1]
PACKAGE_DIRECTORY = ROOT / "heartfit"
MODULE_DIRECTORIES = sorted(path.parent for path in ROOT.glob("*/*.py") if path.stem == path.parent.name)
BUILD_FILENAMES = {"CMakeLists.txt", "py.typed"}

# A stub of Slicer's CMake package. It installs the files as Slicer's macro does, but at configuration time.
SLICER_CONFIG = """
foreach(variable Slicer_USE_FILE Slicer_EXTENSION_GENERATE_CONFIG Slicer_EXTENSION_CPACK)
  set(${variable} "${CMAKE_CURRENT_LIST_DIR}/empty.cmake")
endforeach()
function(slicerMacroBuildScriptedModule)
  cmake_parse_arguments(ARG "WITH_GENERIC_TESTS;WITH_SUBDIR" "NAME" "SCRIPTS;RESOURCES" ${ARGN})
  set(target "${CMAKE_BINARY_DIR}/qt-scripted-modules")
  if(ARG_WITH_SUBDIR)
    get_filename_component(directory_name "${CMAKE_CURRENT_SOURCE_DIR}" NAME)
    string(APPEND target "/${directory_name}")
  endif()
  foreach(file ${ARG_SCRIPTS} ${ARG_RESOURCES})
    if(EXISTS "${target}/${file}")
      message(FATAL_ERROR "Two modules install ${file}")
    endif()
    configure_file("${file}" "${target}/${file}" COPYONLY)
  endforeach()
endfunction()
"""


def read_pyproject():
    return tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))


def list_source_files(directory):
    return {path for path in directory.rglob("[!.]*") if path.is_file() and "__pycache__" not in path.parts}


@pytest.fixture(scope="module")
def install_directory(tmp_path_factory):
    """The directory into which CMake has installed the extension."""
    cmake = Path(pytest.importorskip("cmake").CMAKE_BIN_DIR, "cmake")
    directory = tmp_path_factory.mktemp("extension")
    (directory / "SlicerConfig.cmake").write_text(SLICER_CONFIG)
    (directory / "empty.cmake").touch()
    # The extension has no compiled code, so CMake need not find a compiler.
    compiler_flags = [
        f"-DCMAKE_{language}_COMPILER{suffix}"
        for language in ("C", "CXX")
        for suffix in (f"={sys.executable}", "_FORCED=1", "_ID_RUN=1")
    ]
    command = [cmake, "-S", ROOT, "-B", directory / "build", f"-DSlicer_DIR={directory}", *compiler_flags]
    subprocess.run(command, check=True)
    return directory / "build" / "qt-scripted-modules"


def test_cmake_installs_every_source_file_and_no_other(install_directory):
    expected = {path.relative_to(ROOT) for path in list_source_files(PACKAGE_DIRECTORY)}
    for directory in MODULE_DIRECTORIES:
        expected |= {path.relative_to(directory) for path in list_source_files(directory)}
    actual = {path.relative_to(install_directory) for path in install_directory.rglob("*") if path.is_file()}
    assert actual == {path for path in expected if path.name not in BUILD_FILENAMES}
    assert {path.stem for path in install_directory.glob("*.py")} == {path.name for path in MODULE_DIRECTORIES}


def test_installed_package_runs_a_worker_task(install_directory):
    script = "import heartfit.worker.tasks as tasks; print(tasks.__file__); tasks.generate_short_axis_sample()"
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    command = [sys.executable, "-B", "-c", script]
    process = subprocess.run(command, cwd=install_directory, env=environment, capture_output=True, text=True)
    assert process.returncode == 0, process.stderr
    assert process.stdout.startswith(str(install_directory))


@pytest.mark.parametrize("directory", MODULE_DIRECTORIES, ids=lambda directory: directory.name)
def test_module_directory_is_discovered_by_drag_and_drop(directory):
    """Slicer reads the file in the default encoding, looks for the base class by its bare name, and loads every .py."""
    (path,) = directory.glob("*.py")
    classes = (node for node in ast.parse(path.read_text(encoding="ascii")).body if isinstance(node, ast.ClassDef))
    assert {node.name: ast.unparse(node.bases[0]) for node in classes}[directory.name] == "ScriptedLoadableModule"
    assert (directory / "Resources" / "Icons" / f"{directory.name}.svg").is_file()
    assert f"add_subdirectory({directory.name})" in (ROOT / "CMakeLists.txt").read_text()


def test_catalog_entry_agrees_with_cmake():
    entry = json.loads((ROOT / "HeartFit.json").read_text())
    cmake_text = (ROOT / "CMakeLists.txt").read_text()
    assert f'"{entry["scm_url"].removesuffix(".git")}"' in cmake_text
    assert entry["category"] == "Cardiac"
    image_paths = re.findall(f'/raw/{entry["scm_revision"]}/([^"]+)"', cmake_text)
    assert image_paths
    # The catalog's check does not expand variables.
    urls = re.findall(r'set\(EXTENSION_(?:HOMEPAGE|ICONURL|SCREENSHOTURLS) "(.*)"', cmake_text)
    assert [url.startswith("https://") for url in urls] == [True] * 3
    assert "CC BY-NC-SA 4.0" in cmake_text
    assert all((ROOT / path).is_file() for path in image_paths)


def test_package_data_covers_every_data_file():
    """Applies setuptools' glob rules. Testing/check_installation.py builds and runs a real wheel."""
    patterns = read_pyproject()["tool"]["setuptools"]["package-data"]["heartfit"]
    packaged_files = {
        Path(path)
        for pattern in patterns
        for path in glob.glob(str(PACKAGE_DIRECTORY / pattern), recursive=True)  # noqa: PTH207
    }
    # Slicer loads the package from the extension, not from the wheel.
    required_files = {
        path
        for path in list_source_files(PACKAGE_DIRECTORY) - list_source_files(PACKAGE_DIRECTORY / "slicer_ui")
        if path.suffix != ".py" and path.name != "CMakeLists.txt"
    }
    assert required_files <= packaged_files


def test_commands_import_only_declared_dependencies():
    """Only training, the Slicer code and function-level imports (clusters, DICOM SEG) may need more."""
    distributions = {re.split(r"\W", requirement)[0] for requirement in read_pyproject()["project"]["dependencies"]}
    allowed_modules = distributions - {"vtk", "pillow"} | {"vtkmodules", "PIL", "heartfit"} | sys.stdlib_module_names
    for path in PACKAGE_DIRECTORY.rglob("*.py"):
        if path.relative_to(PACKAGE_DIRECTORY).parts[0] not in ("training", "slicer_ui"):
            source = path.read_text(encoding="utf-8")
            imported_modules = set(re.findall(r"^(?:from|import) (\w+)[\w.]*(?: import| as|$)", source, re.M))
            assert imported_modules <= allowed_modules, path
