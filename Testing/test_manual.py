"""The manual matches the code: commands, signatures, quoted messages, paths and links."""

import argparse
import ast
import inspect
import pkgutil
import re
import shlex
from pathlib import Path

import pytest

import heartfit
from heartfit.cli.main import build_parser

ROOT = Path(__file__).parents[1]
DOCS = ROOT / "docs"
PAGES = sorted([*ROOT.glob("*.md"), *DOCS.rglob("*.md")])
CODE_BLOCK_PATTERN = re.compile(r"^ *```.*?^ *```", re.MULTILINE | re.DOTALL)
parametrize_pages = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.relative_to(ROOT).as_posix())


def find_command_parsers(parser):
    """Every command's parser, by its words."""
    groups = [action for action in parser._actions if isinstance(action, argparse._SubParsersAction)]
    nested_parsers = [find_command_parsers(subparser) for group in groups for subparser in group.choices.values()]
    return {name: subparser for parsers in nested_parsers for name, subparser in parsers.items()} or {
        parser.prog: parser
    }


def list_anchors(page):
    headings = re.findall(r"^#+ (.*)", CODE_BLOCK_PATTERN.sub("", page.read_text("utf-8")), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@parametrize_pages
def test_code_block_commands_parse(page):
    for block in CODE_BLOCK_PATTERN.findall(page.read_text("utf-8").replace("\\\n", " ")):
        for line in re.findall(r"^ *heartfit (.*)", block, re.MULTILINE):
            build_parser().parse_args(shlex.split(line, comments=True))


@parametrize_pages
def test_inline_commands_and_flags_exist(page):
    parsers = find_command_parsers(build_parser())
    for text in re.findall(r"`(heartfit [a-z][^`]*)`", CODE_BLOCK_PATTERN.sub("", page.read_text("utf-8"))):
        words = " ".join(text.split()) + " "
        candidates = [
            subparser for name, subparser in parsers.items() if words.startswith(f"{name} ") or name.startswith(words)
        ]
        assert candidates, text
        assert set(re.findall(r"--[a-z-]+", text)) <= {
            flag for subparser in candidates for flag in subparser._option_string_actions
        }


@parametrize_pages
def test_links_resolve(page):
    for link in re.findall(r"\]\(([^):]+)\)", CODE_BLOCK_PATTERN.sub("", page.read_text("utf-8"))):
        name, _, anchor = link.partition("#")
        target = page.parent / name if name else page
        assert target.exists(), link
        assert not anchor or anchor in list_anchors(target), link


def test_readme_links_every_page():
    text = (ROOT / "README.md").read_text("utf-8")
    assert [page for page in DOCS.rglob("*.md") if f"({page.relative_to(ROOT).as_posix()})" not in text] == []


@parametrize_pages
def test_source_paths_exist(page):
    paths = re.findall(r"[` ]([\w/]+\.py|(?:heartfit|Testing|benchmarks)/[\w/.-]*)[` ]", page.read_text("utf-8"))
    assert [path for path in paths if not any(ROOT.glob(path)) and not any(ROOT.glob(f"heartfit/**/{path}"))] == []


def test_command_reference_lists_every_command_and_flag():
    text = (DOCS / "reference" / "commands.md").read_text("utf-8")
    parsers = find_command_parsers(build_parser())
    flags = {flag for parser in parsers.values() for flag in parser._option_string_actions} - {"-h", "--help"}
    assert [name for name in [*parsers, *sorted(flags)] if not re.search(rf"`{name}[` ]", text)] == []


def test_python_reference_lists_every_public_name():
    text = (DOCS / "reference" / "python.md").read_text("utf-8")
    names = [name for name in dir(heartfit) if not name.startswith("_")]
    assert [name for name in names if not re.search(rf"`{name}[`(]", text)] == []


def test_python_reference_signatures_list_every_parameter():
    text = (DOCS / "reference" / "python.md").read_text("utf-8")
    signatures = re.findall(r"^\| `([\w.]+)\((.*?)\)` \|", text, re.MULTILINE)
    assert signatures
    for name, parameters in signatures:
        function = pkgutil.resolve_name(name if name.startswith("heartfit.") else f"heartfit:{name}")
        expected = [parameter for parameter in inspect.signature(function).parameters if parameter != "self"]
        assert re.findall(r"(?:^|, )\**(\w+)", parameters) == expected, name


def test_troubleshooting_quotes_occur_in_messages():
    # The migration quotes the messages of earlier versions.
    paths = (path for path in (ROOT / "heartfit").rglob("*.py") if path.name != "migration.py")
    nodes = (node for path in paths for node in ast.walk(ast.parse(path.read_bytes())))
    literals = "\n".join(node.value for node in nodes if isinstance(node, ast.Constant) and isinstance(node.value, str))
    first_cells = re.findall(
        r"^\| (\*.*?) \|", (DOCS / "guide" / "troubleshooting.md").read_text("utf-8"), re.MULTILINE
    )
    quotes = [quote for cell in first_cells for quote in re.findall(r"\*(.+?)\*", cell)]
    assert quotes
    assert [quote for quote in quotes if quote not in literals] == []
