"""The subset of Slicer's `qt` module that HeartFit uses. Each dialog pops its return value from `answers`."""

from collections import deque

from PySide6 import QtCore, QtGui, QtWidgets

from Testing.slicer_ui.host.strict import Strict

answers = deque()
opened_urls = []


class Qt:
    """qnamespace.h"""

    Checked, Unchecked = QtCore.Qt.CheckState.Checked, QtCore.Qt.CheckState.Unchecked
    DecorationRole = QtCore.Qt.ItemDataRole.DecorationRole


class QObject(Strict):
    header, native_class = "qobject.h", QtCore.QObject


class QByteArray(Strict):
    header, native_class, methods = "qbytearray.h", QtCore.QByteArray, "data"


class QPixmap(Strict):
    header, native_class = "qpixmap.h", QtGui.QPixmap


class QColor(Strict):
    header, native_class = "qcolor.h", QtGui.QColor


class QKeySequence(Strict):
    header, native_class = "qkeysequence.h", QtGui.QKeySequence


class QShortcut(QObject):
    header, native_class, signals = "qshortcut.h", QtGui.QShortcut, "activated()"


class QTimer(QObject):
    header, native_class = "qtimer.h", QtCore.QTimer
    methods, signals = "setSingleShot start stop", "timeout()"


class QProcess(QObject):
    header, native_class = "qprocess.h", QtCore.QProcess
    NotRunning = QtCore.QProcess.ProcessState.NotRunning
    methods = """setWorkingDirectory start state processId write closeWriteChannel waitForFinished
        readAllStandardOutput readAllStandardError"""
    signals = """readyReadStandardOutput() readyReadStandardError() finished(int,QProcess::ExitStatus)
        errorOccurred(QProcess::ProcessError)"""


class QLayout(QObject):
    header, native_class, methods = "qlayout.h", QtWidgets.QLayout, "addWidget"


class QWidget(QObject):
    header, native_class = "qwidget.h", QtWidgets.QWidget
    properties, methods = (
        "enabled visible styleSheet toolTip windowTitle",
        "layout setFixedHeight resize show close",
    )


class QLabel(QWidget):
    header, native_class, properties, methods = "qlabel.h", QtWidgets.QLabel, "text", "setPixmap"


class QAbstractButton(QWidget):
    header, native_class = "qabstractbutton.h", QtWidgets.QAbstractButton
    properties, methods, signals = "text checked", "click", "clicked()"


class QLineEdit(QWidget):
    header, native_class = "qlineedit.h", QtWidgets.QLineEdit
    properties, signals = "text", "editingFinished() textChanged(QString)"


class QPlainTextEdit(QWidget):
    header, native_class = "qplaintextedit.h", QtWidgets.QPlainTextEdit
    properties, signals = "plainText", "textChanged()"


class QSlider(QWidget):
    header, native_class = "qabstractslider.h", QtWidgets.QSlider
    properties, signals = "value maximum", "valueChanged(int)"


class QComboBox(QWidget):
    header, native_class = "qcombobox.h", QtWidgets.QComboBox
    properties, methods, signals = "currentIndex", "clear addItems", "activated(int)"


class QTabWidget(QWidget):
    header, native_class = "qtabwidget.h", QtWidgets.QTabWidget
    properties, methods = "count currentIndex", "setTabEnabled"


class QListWidgetItem(Strict):
    header, native_class, methods = (
        "qlistwidget.h",
        QtWidgets.QListWidgetItem,
        "setText setData checkState setCheckState",
    )


class QListWidget(QWidget):
    header, native_class = "qlistwidget.h", QtWidgets.QListWidget
    properties, methods, signals = (
        "count currentRow",
        "clear addItems item",
        "itemClicked(QListWidgetItem*) itemChanged(QListWidgetItem*)",
    )


class QHeaderView(QWidget):
    header, native_class = "qheaderview.h", QtWidgets.QHeaderView
    properties, methods = "defaultSectionSize", "setSectionResizeMode"
    Stretch = QtWidgets.QHeaderView.ResizeMode.Stretch


class QTableView(QWidget):
    header, native_class = "qtableview.h", QtWidgets.QTableView
    methods = "horizontalHeader verticalHeader resizeColumnsToContents"


class _InputDialog(QtWidgets.QInputDialog):
    def exec_(self):
        self.setTextValue(self.comboBoxItems()[answers.popleft()])
        return 1


class QInputDialog(QWidget):
    header, native_class, methods = "qinputdialog.h", _InputDialog, "setLabelText setComboBoxItems textValue exec_"


class QFileDialog:
    """qfiledialog.h"""

    @staticmethod
    def getExistingDirectory(parent: QWidget, caption: str):
        return str(answers.popleft())

    @staticmethod
    def getOpenFileName(parent: QWidget, caption: str, directory="", name_filter=""):
        return str(answers.popleft())

    getSaveFileName = getOpenFileName


class QUrl:
    """qurl.h"""

    fromLocalFile = QtCore.QUrl.fromLocalFile


class QDesktopServices:
    """qdesktopservices.h"""

    @staticmethod
    def openUrl(url):
        opened_urls.append(url.toLocalFile())
        return True
