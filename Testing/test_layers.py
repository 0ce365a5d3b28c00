"""The import structure of the package."""

import ast
import re
from graphlib import TopologicalSorter
from pathlib import Path

import pytest

import heartfit

PACKAGE_DIRECTORY = Path(heartfit.__file__).parent
LAYERS = [
    {"errors", "structures", "diagnostics", "parallel"},
    {"options"},
    {"geometry"},
    {"image"},
    {"result", "learning", "registration"},
    {"io"},
    {"myocardium", "whole_heart"},
    {"measurement"},
    {"report"},
    {"api"},
    {"training", "worker"},
    {"cli", "slicer_ui"},
    {"__main__"},
]
LAYER_INDEX = {name: index for index, names in enumerate(LAYERS) for name in names}
ALLOWED_IMPORTERS = {
    "torch": {"training"},
    "slicer": {"slicer_ui"},
    "qt": {"slicer_ui"},
    "ctk": {"slicer_ui"},
    "vtk": set(),
    "unittest.mock": set(),
}


def get_module_name(path):
    return ".".join(path.relative_to(PACKAGE_DIRECTORY.parent).with_suffix("").parts).removesuffix(".__init__")


SYNTAX_TREES = {get_module_name(path): ast.parse(path.read_bytes()) for path in PACKAGE_DIRECTORY.rglob("*.py")}
del SYNTAX_TREES["heartfit"]


def find_imports(module_name):
    """Yield each imported module, also those of deferred imports and of imports for type checking."""
    for node in ast.walk(SYNTAX_TREES[module_name]):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert not node.level, f"{module_name} has a relative import"
            for alias in node.names:
                qualified_name = f"{node.module}.{alias.name}"
                yield qualified_name if qualified_name in SYNTAX_TREES else node.module


@pytest.mark.parametrize("package", sorted({name.split(".")[1] for name in SYNTAX_TREES}))
def test_package_imports_only_lower_layers(package):
    for module_name in (name for name in SYNTAX_TREES if name.split(".")[1] == package):
        for imported in find_imports(module_name):
            if imported.startswith("heartfit.") and (imported_package := imported.split(".")[1]) != package:
                assert LAYER_INDEX[imported_package] < LAYER_INDEX[package], f"{module_name} imports {imported}"
            for library, importers in ALLOWED_IMPORTERS.items():
                if f"{imported}.".startswith(f"{library}."):
                    assert package in importers, f"{module_name} imports {imported}"


def test_modules_have_no_import_cycle():
    graph = {name: set(find_imports(name)) & set(SYNTAX_TREES) for name in SYNTAX_TREES}
    assert set(TopologicalSorter(graph).static_order()) == set(SYNTAX_TREES)


def test_only_the_command_line_names_flags():
    """Python and Slicer users cannot pass a flag. A text that spells out a whole command may contain some."""
    texts = [
        (module_name, node.value)
        for module_name, tree in SYNTAX_TREES.items()
        if not module_name.startswith("heartfit.cli")
        for node in ast.walk(tree)
        if isinstance(node, ast.Constant) and isinstance(node.value, str) and "heartfit " not in node.value
    ]
    assert [(name, text) for name, text in texts if re.search(r"\s--[a-z]", text)] == []
