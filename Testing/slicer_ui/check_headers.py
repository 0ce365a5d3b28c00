"""Checks the names that the modules call against the C++ headers of a Slicer release.

    python -m Testing.slicer_ui.check_headers SLICER_SOURCE CTK_SOURCE

The host's Slicer and CTK widgets may offer only what PythonQt wraps: properties, signals, slots and invokable
methods. Every MRML method that heartfit/slicer_ui calls must be declared in that release, or belong to VTK.
"""

import ast
import re
import sys
from pathlib import Path

import vtk

from Testing.slicer_ui.host import ctk, widgets
from Testing.slicer_ui.host.application import ROOT
from Testing.slicer_ui.host.strict import Strict

# Declared by a base class in another header.
INHERITED_MEMBERS = {"setMRMLScene", "processEvents"}


def find_wrapped_names(text):
    text = re.sub(r"//.*|(?s:/\*.*?\*/)", "", text)
    names = set(re.findall(r"Q_PROPERTY\(\s*\S+\s+(\w+)", text) + re.findall(r"Q_INVOKABLE[^(;]*?(\w+)\(", text))
    for part in re.findall(r"(?s)^(?:public (?:slots|Q_SLOTS)|signals|Q_SIGNALS):(.*?)(?=^\w[\w ]*:|^};)", text, re.M):
        names.update(re.findall(r"(\w+)\(", part))
    return names


def find_undeclared_names(headers):
    for class_ in (*vars(ctk).values(), *vars(widgets).values()):
        if isinstance(class_, type) and issubclass(class_, Strict) and not class_.__name__.startswith(("Q", "Strict")):
            wrapped_names = find_wrapped_names("".join(headers[name] for name in class_.header.split()))
            members = " ".join(vars(class_).get(part, "") for part in ("properties", "methods", "signals"))
            for name in set(re.sub(r"\(.*?\)", "", members).split()) - wrapped_names - INHERITED_MEMBERS:
                yield f"{class_.__name__}.{name} is not wrapped"

    text = "".join(content for name, content in headers.items() if name.startswith("vtk"))
    declared_names = set(re.findall(r"\w+", text))
    declared_names.update(verb + name for verb, name in re.findall(r"vtk(Get|Set)\w*Macro\(\s*(\w+)", text))
    declared_names.update(name for class_ in vars(vtk).values() if isinstance(class_, type) for name in vars(class_))
    for path in ROOT.glob("heartfit/slicer_ui/**/*.py"):
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            is_mrml = isinstance(node, ast.Attribute) and re.match(r"(?!Q)[A-Z][a-z]|vtk[A-Z]", node.attr)
            if (
                is_mrml
                and node.attr not in declared_names
                and not re.match(r"(qt|ctk|SampleData|ImageDraw|slicer\.util)\.", ast.unparse(node))
            ):
                yield f"{path.name}:{node.lineno}: {node.attr} is not declared"


if __name__ == "__main__":
    paths = (path for directory in sys.argv[1:] for path in Path(directory).rglob("*.h"))
    messages = sorted(set(find_undeclared_names({path.name: path.read_text(errors="replace") for path in paths})))
    sys.exit("\n".join(messages) or None)
