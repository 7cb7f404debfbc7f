"""Buttons that write the chosen call's report and fixture. Both are masked, whatever the screen shows."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

import ipywidgets as widgets

from llmforensics.consumers.regression import fixture
from llmforensics.explorer.parts import button, complaint, row
from llmforensics.explorer.picker import Picker
from llmforensics.views.html import _box, _text


class Saver:
    def __init__(self, picker: Picker) -> None:
        self._picker = picker
        self.folder = widgets.Text("saved", description="Save in").add_class("lf-folder")
        self.fixture = button("Save fixture", partial(self._save, self._write_fixture), tooltip="Masked, with a test")
        self.message = widgets.HTML()
        self.widget = widgets.VBox([row(self.folder, self.fixture), self.message])

    def _save(self, write: Callable[[int, Path], str]) -> None:
        if self._picker.chosen is None:
            return
        try:
            words = write(self._picker.chosen, Path(self.folder.value.strip()).expanduser())
        except (OSError, ValueError, RuntimeError) as problem:  # the last is for the home of an unknown ~user
            self.message.value = complaint(problem)
        else:
            self.message.value = _box("passed", _text(words))

    def _write_fixture(self, number: int, folder: Path) -> str:
        return repr(fixture(self._picker.listing.diagnosis(number), folder))
