"""Displays a report from a private temporary directory."""

from pathlib import Path
from tempfile import TemporaryDirectory

import qt
import slicer
from slicer.i18n import tr as _

from heartfit.errors import InputError
from heartfit.io.filenames import REPORT_FILENAME
from heartfit.slicer_ui.widgets import Widget

# A snap, such as Ubuntu's default browser, has its own temporary directory and cannot read the system's.
SNAP_DIRECTORY = Path("/snap/bin")
BROWSER_NAMES = ("firefox", "chromium", "brave", "opera", "vivaldi")
WINDOW_SIZE_PIXELS = (1000, 800)


class ReportViewer:
    """Uses the web browser, or a window of Slicer's if the browser cannot start or might not be able to read."""

    def __init__(self) -> None:
        self._directory: TemporaryDirectory[str] | None = None
        self._window: Widget | None = None

    def show(self, html: str) -> None:
        """Display `html` in place of any earlier report."""
        if self._directory is None:
            self._directory = TemporaryDirectory(prefix="heartfit-", ignore_cleanup_errors=True)
        path = Path(self._directory.name) / REPORT_FILENAME
        path.write_text(html, encoding="utf-8", errors="replace")
        url = qt.QUrl.fromLocalFile(str(path))
        has_snap_browser = any((SNAP_DIRECTORY / name).exists() for name in BROWSER_NAMES)
        if has_snap_browser or not qt.QDesktopServices.openUrl(url):
            self._show_in_window(url.toString())

    def close(self) -> None:
        """Close the window, and delete the report."""
        self._close_window()
        if self._directory is not None:
            self._directory.cleanup()
            self._directory = None

    def _show_in_window(self, url: str) -> None:
        # Slicer can be built without Qt WebEngine.
        if not hasattr(slicer, "qSlicerWebWidget"):
            raise InputError(_("No web browser can show the report. Export the result, and open its report.html."))
        self._close_window()
        window = slicer.qSlicerWebWidget()
        window.windowTitle = _("HeartFit report")
        # `setHtml` is limited to 2 MB.
        window.url = url
        window.resize(*WINDOW_SIZE_PIXELS)
        window.show()
        self._window = window

    def _close_window(self) -> None:
        if self._window is not None:
            self._window.close()
            self._window = None
