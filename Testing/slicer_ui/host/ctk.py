"""The subset of Slicer's `ctk` module that HeartFit uses."""

from PySide6 import QtCore, QtWidgets

from Testing.slicer_ui.host.qt import QObject, QWidget

# QWIDGETSIZE_MAX
MAX_WIDGET_PIXELS = 2**24 - 1


def create_stored_property(value_type, name, default):
    """Return a Qt property that stores its value and has no other effect."""
    return QtCore.Property(
        value_type,
        lambda self: vars(self).get(f"_{name}", default),
        lambda self, value: setattr(self, f"_{name}", value),
    )


class _CollapsibleButton(QtWidgets.QWidget):
    contentsCollapsed = QtCore.Signal(bool)
    TITLE_PIXELS = 24

    def __init__(self, parent=None):
        super().__init__(parent)
        self._text = ""
        self._collapsed = False
        self._title = QtWidgets.QLabel(self)
        self._title.setStyleSheet("background: #d9d9d9; border-radius: 3px; padding-left: 4px")
        self.setContentsMargins(0, self.TITLE_PIXELS, 0, 0)

    def resizeEvent(self, _event):
        self._title.resize(self.width(), self.TITLE_PIXELS)

    def _set_state(self, text, collapsed):
        is_toggled = collapsed != self._collapsed
        self._text = text
        self._collapsed = collapsed
        self._title.setText(f"{'▸' if collapsed else '▾'} {text}")
        self.setMinimumHeight(self.TITLE_PIXELS if collapsed else 0)
        self.setMaximumHeight(self.TITLE_PIXELS if collapsed else MAX_WIDGET_PIXELS)
        if is_toggled:
            self.contentsCollapsed.emit(collapsed)

    text = QtCore.Property(str, lambda self: self._text, lambda self, text: self._set_state(text, self._collapsed))
    collapsed = QtCore.Property(
        bool, lambda self: self._collapsed, lambda self, value: self._set_state(self._text, value)
    )


class ctkCollapsibleButton(QWidget):
    header, native_class = "ctkCollapsibleButton.h", _CollapsibleButton
    properties, signals = "collapsed", "contentsCollapsed(bool)"


class _DicomDatabase(QtCore.QObject):
    """Indexes the files that a test passes to `import_files`. A patient's key is the patient ID."""

    isOpen = create_stored_property(bool, "isOpen", True)

    def __init__(self):
        super().__init__()
        self.headers = {}

    def import_files(self, paths):
        import pydicom  # Deferred, so that the host does not hide the time of this import.

        self.headers |= {str(path): pydicom.dcmread(path, stop_before_pixels=True) for path in paths}

    def patients(self):
        return tuple(dict.fromkeys(header.PatientID for header in self.headers.values()))

    def studiesForPatient(self, patient):
        return self._select("StudyInstanceUID", "PatientID", patient)

    def seriesForStudy(self, study_uid):
        return self._select("SeriesInstanceUID", "StudyInstanceUID", study_uid)

    def filesForSeries(self, series_uid):
        return tuple(name for name, header in self.headers.items() if header.SeriesInstanceUID == series_uid)

    def fieldForPatient(self, field, patient):
        return self._select(field, "PatientID", patient)[0]

    def fieldForStudy(self, field, study_uid):
        return self._select(field, "StudyInstanceUID", study_uid)[0]

    def nameForPatient(self, patient):
        return self.fieldForPatient("PatientName", patient)

    def descriptionForStudy(self, study_uid):
        return self.fieldForStudy("StudyDescription", study_uid)

    def _select(self, keyword, filter_keyword, filter_value):
        headers = (header for header in self.headers.values() if header.get(filter_keyword) == filter_value)
        return tuple(dict.fromkeys(str(header.get(keyword, "")) for header in headers))


class ctkDICOMDatabase(QObject):
    header, native_class, properties = "ctkDICOMDatabase.h", _DicomDatabase, "isOpen"
    methods = """patients studiesForPatient seriesForStudy filesForSeries fieldForPatient fieldForStudy nameForPatient
        descriptionForStudy"""


class _PathLineEdit(QtWidgets.QLineEdit):
    currentPathChanged = QtCore.Signal(str)
    currentPath = QtCore.Property(str, lambda self: self.text(), lambda self, path: self.setText(path))
    filters = create_stored_property(int, "filters", 0)

    def __init__(self, parent=None):
        super().__init__(parent)
        self.textChanged.connect(self.currentPathChanged)


class ctkPathLineEdit(QWidget):
    header, native_class = "ctkPathLineEdit.h", _PathLineEdit
    properties, signals = "currentPath filters", "currentPathChanged(QString)"
    Dirs = 1
