"""The subset of Slicer's own Qt classes that HeartFit uses."""

from PySide6 import QtCore, QtGui, QtWidgets

from Testing.slicer_ui.host.ctk import create_stored_property, ctkDICOMDatabase
from Testing.slicer_ui.host.qt import QObject, QTableView, QWidget


class _NodeComboBox(QtWidgets.QComboBox):
    currentNodeChanged = QtCore.Signal(object)
    nodeTypes = create_stored_property("QStringList", "nodeTypes", [])
    noneDisplay = create_stored_property(str, "noneDisplay", "None")
    showChildNodeTypes = create_stored_property(bool, "showChildNodeTypes", True)
    addEnabled = create_stored_property(bool, "addEnabled", True)
    removeEnabled = create_stored_property(bool, "removeEnabled", True)
    noneEnabled = create_stored_property(bool, "noneEnabled", False)

    def __init__(self, parent=None):
        super().__init__(parent)
        self._scene = None
        self._current_node = None
        self._nodes = []

    def setMRMLScene(self, scene):
        self._scene = scene
        for event in (scene.NodeAddedEvent, scene.NodeRemovedEvent, scene.EndBatchProcessEvent):
            scene.AddObserver(event, lambda *_: self.setCurrentNode(self._current_node))
        self.setCurrentNode(None)

    def currentNode(self):
        return self._current_node

    def setCurrentNode(self, node):
        """As in Slicer, a selector without "None" falls back to the first node, as soon as one is added."""
        assert not self.showChildNodeTypes
        self._nodes = [None] if self.noneEnabled else []
        for candidate in self._scene.GetNodes():
            if candidate.GetClassName() in self.nodeTypes and not candidate.GetHideFromEditors():
                self._nodes.append(candidate)
        if node not in self._nodes:
            node = next(iter(self._nodes), None)
        self.clear()
        self.addItems([item.GetName() if item else self.noneDisplay for item in self._nodes])
        self.setCurrentIndex(self._nodes.index(node) if self._nodes else -1)
        if node is not self._current_node:
            self._current_node = node
            self.currentNodeChanged.emit(node)


class qMRMLNodeComboBox(QWidget):
    header, native_class = "qMRMLNodeComboBox.h", _NodeComboBox
    properties = "nodeTypes showChildNodeTypes addEnabled removeEnabled noneEnabled noneDisplay"
    methods, signals = "setMRMLScene currentNode setCurrentNode", "currentNodeChanged(vtkMRMLNode*)"


class _TableView(QtWidgets.QTableView):
    def setMRMLScene(self, _scene):
        self.setModel(QtGui.QStandardItemModel(self))

    def setMRMLTableNode(self, node):
        self.model().clear()
        if node is not None:
            columns = range(node.GetNumberOfColumns())
            self.model().setHorizontalHeaderLabels([node.GetColumnName(column) for column in columns])
            for row in range(node.GetNumberOfRows()):
                self.model().appendRow([QtGui.QStandardItem(node.GetCellText(row, column)) for column in columns])


class qMRMLTableView(QTableView):
    header, native_class, methods = "qMRMLTableView.h", _TableView, "setMRMLScene setMRMLTableNode"


class qMRMLSegmentEditorWidget(QWidget):
    """A mock that records its method calls in `native.calls`. Tests edit the real segmentation."""

    header = "qMRMLSegmentEditorWidget.h"
    properties = """segmentationNodeSelectorVisible sourceVolumeNodeSelectorVisible switchToSegmentationsButtonVisible
        addRemoveSegmentButtonsVisible specifyGeometryButtonVisible show3DButtonVisible unorderedEffectsVisible
        autoShowSourceVolumeNode maximumNumberOfUndoStates"""
    methods = """setMRMLScene setMRMLSegmentEditorNode setSegmentationNode setSourceVolumeNode setEffectNameOrder
        setActiveEffect setUndoEnabled removeViewObservations"""

    def _create_recorder(name):
        return lambda self, *arguments: vars(self).setdefault("calls", []).append((name, *arguments))

    native_class = type(QtWidgets.QWidget)(
        "_SegmentEditor",
        (QtWidgets.QWidget,),
        dict(zip(methods.split(), map(_create_recorder, methods.split()), strict=True))
        | {
            name: create_stored_property(int if name.startswith("maximum") else bool, name, 1)
            for name in properties.split()
        },
    )


class _WebWidget(QtWidgets.QWidget):
    url = create_stored_property(str, "url", "")


class qSlicerWebWidget(QWidget):
    header, native_class, properties = "qSlicerWebWidget.h", _WebWidget, "url"


class _ModuleWidget(QtWidgets.QWidget):
    isEntered = create_stored_property(bool, "isEntered", False)


class qSlicerScriptedLoadableModuleWidget(QWidget):
    header, native_class, properties = "qSlicerAbstractModuleWidget.h", _ModuleWidget, "isEntered"


class _Module(QtCore.QObject):
    title = create_stored_property(str, "title", "")
    helpText = create_stored_property(str, "helpText", "")
    acknowledgementText = create_stored_property(str, "acknowledgementText", "")
    categories = create_stored_property("QStringList", "categories", [])
    contributors = create_stored_property("QStringList", "contributors", [])
    dependencies = create_stored_property("QStringList", "dependencies", [])


class qSlicerScriptedLoadableModule(QObject):
    header, native_class = "qSlicerScriptedLoadableModule.h", _Module
    properties = "title helpText acknowledgementText categories contributors dependencies"


class _Application(QtCore.QObject):
    startupCompleted = QtCore.Signal()

    def __init__(self, logic):
        super().__init__()
        self._logic = logic
        self._dicom_database = ctkDICOMDatabase.native_class()

    def dicomDatabase(self):
        return self._dicom_database

    def applicationLogic(self):
        return self._logic

    def moduleLogic(self, name):
        return self._logic.GetModuleLogic(name)

    def processEvents(self):
        QtCore.QCoreApplication.processEvents()


class qSlicerApplication(QObject):
    """`processEvents` is from qcoreapplication.h."""

    header, native_class = "qSlicerApplication.h qSlicerCoreApplication.h", _Application
    methods, signals = "applicationLogic dicomDatabase moduleLogic processEvents", "startupCompleted()"
