"""The style sheet and the sections of a case's report. It prints on two pages, of A4 or of US Letter."""

from html import escape

REPORT_STYLE = """
dl { display: flex; flex-wrap: wrap; margin: .25em 0 }
dl div { margin-right: 1.3em; min-width: 0 }
dt, dd { display: inline; margin: 0 }
dt { color: #555 }
dd { font-weight: 600 }
.halves { display: grid; grid-template-columns: repeat(2, minmax(0, 1fr)); gap: 0 1.6em; align-items: start }
.halves + .halves { margin-top: .5em }
.values { width: 100% }
.values th, .values td { padding: .1em .3em }
.values thead th { font-size: .86em; color: #555; white-space: nowrap }
.values tbody .number { font-weight: 600 }
.values .unit { white-space: nowrap; width: 1% }
.values .bounds { text-align: right; white-space: nowrap; font-variant-numeric: tabular-nums; color: #555; width: 1% }
.values .indexed { padding-left: 1.5em }
.outside .number { color: #b00020 }
#conclusion { white-space: pre-wrap; min-height: 3.5em }
#signature { break-before: avoid }
.unsigned { border-bottom: 1px solid #555; padding-top: 1em }
.slices figure { position: relative }
.slices figcaption { position: absolute; right: 0; bottom: 0; padding: 0 .3em; color: #fff; background: #000 }
@media screen and (max-width: 800px) { .halves { grid-template-columns: minmax(0, 1fr) } }
@media print {
  .screen-only { display: none }
  .vessels .row { grid-template-columns: repeat(7, minmax(0, 1fr)) }
  svg { max-height: 42mm; margin: auto }
}
"""


def render_style(page_footer: str) -> str:
    """Return the `<style>` element, which prints the plain text `page_footer` on each page."""
    # Escaping every character keeps a user's text from ending the string or the element.
    content = "".join(f"\\{ord(character):06x}" for character in page_footer)
    footer_rule = f'@page {{ @bottom-left {{ content: "{content}"; font: 8px sans-serif }} }}'
    return f"<style>{REPORT_STYLE}{footer_rule}</style>"


def render_section(title: str, content: str, footnote: str = "", css_class: str = "unbroken") -> str:
    """Wrap HTML `content` with a plain-text title and footnote. Returns "" if there is no content."""
    if not content:
        return ""
    footnote_html = f'<p class="small">{escape(footnote)}</p>' if footnote else ""
    return f'<section class="{css_class}"><h2>{escape(title)}</h2>{content}{footnote_html}</section>'
