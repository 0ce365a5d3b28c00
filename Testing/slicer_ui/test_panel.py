import pytest
from PySide6 import QtCore

from Testing.slicer_ui.host.application import PANEL_HEIGHT_PIXELS, PANEL_PIXELS
from Testing.slicer_ui.user import User


@pytest.mark.parametrize(("module_name", "fixture_prefix"), [("MedialMyocardium", "cine"), ("WholeHeartSeg", "heart")])
def test_panel_fits_800_pixels_with_accept_visible(host, request, module_name, fixture_prefix):
    user = User(host, module_name)
    user.load_scan(*(request.getfixturevalue(f"{fixture_prefix}_{suffix}") for suffix in ("scan", "result")))
    for name, text in (("heightBox", "175"), ("weightBox", "70"), ("ageBox", "50")):
        user.type_text(name, text)
    user.select_item("sexBox", 1)
    for name in ("advancedGroup", "paintGroup"):
        user.expand_group(name)
    user.controller.jobs.show_message("A message that takes two lines. " * 4)
    for name in ("cohortBox", "progressBox"):
        user.get_widget(name).show()
    frame = user.panel.widget.native.parentWidget()
    tab_widget = user.get_widget("tabWidget")
    accept_button = user.get_widget("acceptButton")
    for index in range(tab_widget.count()):
        tab_widget.setCurrentIndex(index)
        QtCore.QCoreApplication.processEvents()
        # Slicer's scroll area gives a module this height, or more if there is room.
        assert frame.layout().totalHeightForWidth(PANEL_PIXELS) <= PANEL_HEIGHT_PIXELS == 800
        assert frame.layout().totalMinimumSize().width() <= PANEL_PIXELS
        assert not tab_widget.currentWidget().horizontalScrollBar().isVisible()
        assert accept_button.visibleRegion().boundingRect() == accept_button.rect()


def test_tabs_follow_result(user, phantom_scan, phantom_result):
    tab_widget = user.get_widget("tabWidget")
    user.load_scan(phantom_scan, phantom_result)
    assert tab_widget.tabText(tab_widget.currentIndex()) == "Review"
    user.load_scan(phantom_scan, name="Unsegmented")
    assert tab_widget.tabText(tab_widget.currentIndex()) == "Segment"
    assert not any(map(tab_widget.isTabEnabled, range(1, tab_widget.count())))
