import argparse
import subprocess
import sys

from heartfit.cli.main import build_parser, main


def iter_command_parsers(parser):
    groups = [action for action in parser._actions if isinstance(action, argparse._SubParsersAction)]
    if not groups:
        yield parser
    for group in groups:
        for subparser in group.choices.values():
            yield from iter_command_parsers(subparser)


def test_build_parser_imports_no_numerical_library():
    code = "import sys; from heartfit.cli.main import build_parser; build_parser().format_help(); print(*sys.modules)"
    output = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout
    assert not {"numpy", "scipy", "SimpleITK", "vtkmodules", "torch"} & set(output.split())


def test_every_command_has_verbose_flag():
    parsers = list(iter_command_parsers(build_parser()))
    assert parsers
    assert [parser.prog for parser in parsers if "--verbose" not in parser.format_help()] == []


def test_verbose_logs_to_standard_error_for_one_run(tmp_path, capsys):
    argv = ["export", "planes", str(tmp_path / "absent"), "--out", str(tmp_path / "out")]
    assert main([*argv, "--verbose"]) == 2
    verbose_output = capsys.readouterr()
    assert "DEBUG heartfit.cli.main" in verbose_output.err
    assert not verbose_output.out

    assert main(argv) == 2
    assert capsys.readouterr().err.splitlines() == verbose_output.err.splitlines()[-1:]
