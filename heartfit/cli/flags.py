"""Rewrites the Python keywords in a message as the flags of the running command.

The package writes an option as `method='mesh'`, in backticks. The keyword is an argument's `dest`, or its flag with
underscores.
"""

import re
from argparse import ArgumentParser

from heartfit.structures import get_structure

_KEYWORD_PATTERN = re.compile(r"`(?P<keyword>\w+)(?:=(?P<value>[^`]+))?`")
_STRING_PATTERN = re.compile(r"""(['"])(?P<text>.*)\1""", re.DOTALL)
_MAPPING_ITEM_PATTERN = re.compile(r"(-?\d+): *(\d+)")


def replace_keywords_with_flags(message: str, parser: ArgumentParser) -> str:
    """Return `message` with `keyword=value` as "--flag value". A keyword that `parser` lacks is not changed."""
    actions_by_keyword = {
        flag.removeprefix("--").replace("-", "_"): action
        for action in parser._actions
        for flag in action.option_strings
    }
    actions_by_keyword |= {action.dest: action for action in parser._actions}
    # Flags without a value may share a keyword, and then differ in the value that they store.
    actions_by_text = {f"`{action.dest}={action.const!r}`": action for action in parser._actions if action.nargs == 0}

    def format_keyword(match: re.Match[str]) -> str:
        action = actions_by_text.get(match[0]) or actions_by_keyword.get(match["keyword"])
        if action is None:
            return match[0]
        name = action.option_strings[0] if action.option_strings else str(action.metavar)
        if action.nargs == 0 or match["value"] in (None, "None", "..."):
            return name
        return f"{name} {_format_value(match['value'])}"

    return _KEYWORD_PATTERN.sub(format_keyword, message)


def _format_value(literal: str) -> str:
    """Convert a Python literal to the text that is typed after a flag."""
    if string := _STRING_PATTERN.fullmatch(literal):
        needs_quotes = not string["text"] or " " in string["text"]
        return literal if needs_quotes else string["text"]
    if literal.startswith("{"):
        items = _MAPPING_ITEM_PATTERN.findall(literal)
        return ",".join(f"{get_structure(int(label)).key}={value}" for value, label in items)
    return literal
