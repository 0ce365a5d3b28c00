"""Rewrites the package's messages for the panels, where an option is a control and not a Python keyword."""

import re

from slicer.i18n import tr as _

from heartfit.options import MyocardiumMethod, WholeHeartMethod

_CODE_PATTERN = re.compile(r"`([^`]+)`")
_OPTION_PATTERN = re.compile(r"(?P<keyword>\w+)(?:=(?P<value>.+))?")


def format_for_panel(message: str) -> str:
    """Replace each `keyword` or `keyword=value` by the name of its control, and other code by quoted text."""
    return _CODE_PATTERN.sub(lambda match: _describe_code(match[1]), message)


def get_method_title(method: str) -> str:
    """Return the name under which the Method list offers a method of either pipeline."""
    titles: dict[str, str] = {
        MyocardiumMethod.NETWORK: _("Network"),
        MyocardiumMethod.ADABOOST: _("AdaBoost"),
        WholeHeartMethod.MESH: _("Deformable mesh"),
        WholeHeartMethod.SAPS: _("One atlas (SAPS)"),
        WholeHeartMethod.MAPS: _("Several atlases (MAPS)"),
        WholeHeartMethod.MUPPS: _("One atlas by several paths (MUPPS)"),
    }
    return titles.get(method, method)


def _describe_code(code: str) -> str:
    match = _OPTION_PATTERN.fullmatch(code)
    if match is None:
        return f'"{code}"'
    keyword = match["keyword"]
    control_name = _get_control_names().get(keyword)
    if control_name is None:
        return _("the option {name} (in HeartFit's Python API only)").format(name=code)
    if match["value"] is None:
        return control_name
    value = match["value"].strip("'")
    if keyword == "frame":
        return _("frame {index}").format(index=value)
    return f'{control_name} "{get_method_title(value) if keyword == "method" else value}"'


def _get_control_names() -> dict[str, str]:
    return {
        "base": _("Advanced > Base"),
        "box": _("Box"),
        "ed": _("ED"),
        "es": _("ES"),
        "export": _("Export also"),
        "identity": _("Name the patient in the report"),
        "frame": _("Advanced > Segment every frame cleared"),
        "landmarks": _("the landmarks"),
        "method": _("Advanced > Method"),
        "model": _("Advanced > Model"),
        "papillary": _("Advanced > Papillary muscles"),
        "point": _("Point"),
        "points": _("The points"),
        "series": _("Advanced > Series"),
        "shell_mm": _("Hollow"),
    }
