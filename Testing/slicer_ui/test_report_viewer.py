from pathlib import Path

import pytest
import slicer
from PySide6 import QtCore, QtWidgets

from heartfit.errors import InputError
from heartfit.slicer_ui import report_viewer
from Testing.slicer_ui.host import qt, widgets


def list_open_windows():
    windows = QtWidgets.QApplication.topLevelWidgets()
    return [
        window for window in windows if type(window) is widgets.qSlicerWebWidget.native_class and window.isVisible()
    ]


@pytest.mark.parametrize("has_snap_browser", [True, False])
def test_report_opens_in_window_if_browser_is_snap_or_fails(host, has_snap_browser, monkeypatch, tmp_path):
    monkeypatch.setattr(report_viewer, "SNAP_DIRECTORY", tmp_path)
    monkeypatch.setattr(qt.QDesktopServices, "openUrl", lambda _url: has_snap_browser)
    if has_snap_browser:
        (tmp_path / "firefox").touch()
    viewer = report_viewer.ReportViewer()
    viewer.show("first")
    viewer.show("second")
    (window,) = list_open_windows()
    path = Path(QtCore.QUrl(window.url).toLocalFile())
    assert path.read_text(encoding="utf-8") == "second"
    viewer.close()
    assert not list_open_windows()
    assert not path.parent.exists()

    monkeypatch.delattr(slicer, "qSlicerWebWidget")
    with pytest.raises(InputError, match="Export the result"):
        viewer.show("third")
    viewer.close()
