"""HTML fragments for the report and the cohort index. Pages work offline, and all plain text is escaped."""

import base64
import io
from collections.abc import Iterable
from html import escape

from PIL import Image

from heartfit import __version__

JPEG_QUALITY = 88
DISCLAIMER = f"HeartFit {__version__} is for research and is not a medical device."
STYLE = """
@page { margin: 11mm 12mm 13mm; @bottom-right { content: counter(page) " / " counter(pages); font: 8px sans-serif } }
* { box-sizing: border-box; print-color-adjust: exact; -webkit-print-color-adjust: exact }
body { font: 14px/1.4 system-ui, sans-serif; color: #1e1e1e; background: #fff; max-width: 1100px; margin: auto;
  padding: 16px; overflow-wrap: break-word }
h1 { font-size: 1.6em; margin: 0 }
h2 { font-size: 1.15em; margin: 1em 0 .3em; padding-bottom: 1px; border-bottom: 1px solid #bbb; break-after: avoid }
p, ul { margin: .4em 0 }
ul, ol { padding-left: 1.6em }
table { border-collapse: collapse }
th, td { padding: 2px 10px; text-align: left; border-bottom: 1px solid #e4e4e4 }
tbody th { font-weight: normal }
tr, figure, svg, .row, .warnings, .unbroken { break-inside: avoid }
figure { margin: 0 }
figure img { display: block; width: 100% }
figcaption, .small, footer { font-size: .86em; color: #555 }
footer { margin-top: 1em; break-before: avoid }
svg { display: block; width: 100%; max-width: 720px }
.number { text-align: right; white-space: nowrap; font-variant-numeric: tabular-nums }
.warnings { border: 2px solid #b35900; background: #fff4e0; padding: .1em .8em; margin: .8em 0 }
.warnings h2 { margin: .3em 0 0; border: 0 }
.row { display: grid; gap: .35em; grid-template-columns: repeat(var(--columns), minmax(0, 1fr)) }
.key { white-space: nowrap; margin-right: .8em }
.key i { display: inline-block; width: .8em; height: .8em; margin-right: .3em }
@media print {
  body { font-size: 9px; line-height: 1.25; padding: 0 }
  .row { grid-template-columns: repeat(var(--print-columns), minmax(0, 1fr)) }
}
"""


def render_page(title: str, fragments: Iterable[str], licenses: Iterable[str]) -> str:
    """Return a complete HTML document, whose content security policy allows only its own images.

    Args:
        title: Plain text.
        fragments: The HTML of the body. Empty strings are skipped.
        licenses: The licenses of the models in use, for the footer. Empty strings and duplicates are skipped.
    """
    license_text = "".join(f" Model licence: {escape(name)}." for name in sorted(set(licenses)) if name)
    body = "\n".join(fragment for fragment in fragments if fragment)
    return (
        '<!DOCTYPE html>\n<html lang="en"><head><meta charset="utf-8">\n'
        '<meta name="viewport" content="width=device-width, initial-scale=1">\n'
        '<meta http-equiv="Content-Security-Policy" '
        "content=\"default-src 'none'; img-src data: file: 'self'; style-src 'unsafe-inline'\">\n"
        f"<title>{escape(title)}</title><style>{STYLE}</style></head>\n<body><h1>{escape(title)}</h1>\n"
        f"{body}\n<footer>{DISCLAIMER}{license_text}</footer>"
        "</body></html>\n"
    )


def render_list(texts: Iterable[str]) -> str:
    """Return an unordered list of plain texts."""
    items = "".join(f"<li>{escape(text)}</li>" for text in texts)
    return f"<ul>{items}</ul>"


def encode_jpeg(image: Image.Image) -> bytes:
    """Encode an image without chroma subsampling, which would desaturate thin contours."""
    buffer = io.BytesIO()
    image.save(buffer, "JPEG", quality=JPEG_QUALITY, subsampling=0)
    return buffer.getvalue()


def render_figure(image: Image.Image, description: str, *, show_caption: bool = True) -> str:
    """Return a figure with the image embedded. `description` is its alternative text and its caption."""
    source = f"data:image/jpeg;base64,{base64.b64encode(encode_jpeg(image)).decode()}"
    caption = f"<figcaption>{escape(description)}</figcaption>" if show_caption else ""
    return f'<figure><img src="{source}" alt="{escape(description)}">{caption}</figure>'


def render_figure_grid(figures: Iterable[str], column_count: int, print_column_count: int | None = None) -> str:
    """Lay out HTML figures in columns of equal width. `print_column_count` applies on paper, if it is given."""
    style = f"--columns: {column_count};--print-columns: {print_column_count or column_count}"
    return f'<div class="row" style="{style}">{"".join(figures)}</div>'
