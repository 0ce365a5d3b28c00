"""Cines as Slicer sequences: a sequence node stores the frames, and a browser copies one into a proxy node."""

from dataclasses import dataclass
from typing import Self

import slicer

from heartfit.slicer_ui.scene import nodes
from heartfit.slicer_ui.scene.nodes import Node

SEQUENCE_CLASS = "vtkMRMLSequenceNode"


@dataclass(frozen=True)
class Cine:
    """A sequence of images and its browser. Frame indices are item numbers of `sequence`."""

    browser: Node
    sequence: Node

    @classmethod
    def from_volume(cls, volume: Node) -> Self | None:
        """Return the cine whose proxy is `volume`, or None if it is not a proxy."""
        browser = _get_sequences_logic().GetFirstBrowserNodeForProxyNode(volume)
        return None if browser is None else cls(browser, browser.GetSequenceNode(volume))

    @classmethod
    def create(cls, name: str, frames_per_second: int) -> Self:
        """Add a browser and an empty sequence to the scene."""
        browser = nodes.add_node("vtkMRMLSequenceBrowserNode", f"{name} browser")
        sequence = nodes.add_node(SEQUENCE_CLASS, f"{name} frames")
        sequence.SetIndexName("frame")
        sequence.SetIndexUnit("")
        browser.SetPlaybackRateFps(frames_per_second)
        return cls(browser, sequence)

    @property
    def frame_count(self) -> int:
        return self.sequence.GetNumberOfDataNodes()

    @property
    def frame_index(self) -> int:
        """The index of the displayed frame. The browser's master sequence may have other items than `sequence`."""
        item_number = max(self.browser.GetSelectedItemNumber(), 0)
        index_value = self.browser.GetMasterSequenceNode().GetNthIndexValue(item_number)
        return self.sequence.GetItemNumberFromIndexValue(index_value, False)

    @property
    def is_playing(self) -> bool:
        return self.browser.GetPlaybackActive()

    def set_playing(self, playing: bool) -> None:
        """Start or stop playback."""
        self.browser.SetPlaybackActive(playing)

    def select_frame(self, frame_index: int) -> None:
        """Stop playback, and display one frame."""
        self.set_playing(False)
        index_value = self.sequence.GetNthIndexValue(frame_index)
        item_number = self.browser.GetMasterSequenceNode().GetItemNumberFromIndexValue(index_value, False)
        self.browser.SetSelectedItemNumber(item_number)

    def add_sequence(self, name: str) -> Node:
        """Add an empty sequence with the index name, unit and type of the images."""
        sequence = nodes.add_node(SEQUENCE_CLASS, name)
        sequence.CopySequenceIndex(self.sequence)
        sequence.RemoveAllDataNodes()
        return sequence

    def get_item(self, sequence: Node, frame_index: int) -> Node | None:
        """Return the data node of `sequence` for a frame, or None if it has none."""
        return sequence.GetDataNodeAtValue(self.sequence.GetNthIndexValue(frame_index), True)

    def add_item(self, sequence: Node, frame_index: int, class_name: str) -> Node:
        """Add an empty data node to `sequence` for a frame, and return it."""
        return sequence.SetDataNodeAtValue(getattr(slicer, class_name)(), self.sequence.GetNthIndexValue(frame_index))

    def synchronize_sequence(self, sequence: Node, proxy: Node, editable: bool = False) -> None:
        """Make `proxy` show the item of `sequence` for the displayed frame, and be empty where there is none.

        If `editable`, changes to the proxy are saved to the item.
        """
        with slicer.util.NodeModify(self.browser):
            self.browser.AddSynchronizedSequenceNode(sequence)
            self.browser.AddProxyNode(proxy, sequence, False)
            self.browser.SetMissingItemMode(sequence, self.browser.MissingItemSetToDefault)
        if editable:
            # The proxy must show the item before its changes are saved to it.
            self.update_proxies()
            self.browser.SetSaveChanges(sequence, True)

    def detach_sequence(self, sequence: Node) -> None:
        """Remove `sequence` from the browser. It stays in the scene."""
        self.browser.RemoveSynchronizedSequenceNode(sequence.GetID())

    def update_proxies(self) -> None:
        """Copy the displayed frame's items into their proxies."""
        _get_sequences_logic().UpdateProxyNodesFromSequences(self.browser)


def _get_sequences_logic() -> Node:
    return slicer.app.moduleLogic("Sequences")
