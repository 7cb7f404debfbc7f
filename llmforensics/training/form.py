"""The drill as widgets. Evidence goes to the browser only when it is opened, and the answer only when it is marked."""

from functools import partial
from typing import TYPE_CHECKING

import ipywidgets as w

from llmforensics.training.choices import ACTIONS, LAYERS, causes_in
from llmforensics.training.evidence import EVIDENCE

if TYPE_CHECKING:
    from llmforensics.training.session import Drill

# Its fixed height keeps the menus from jumping. It is drawn anew for each layer, which scrolls it back to the top.
_PANE = '<div style="height:300px;overflow:auto;border:1px solid #8886">{}</div>'
_HINT = '<div style="opacity:.75;margin:8px">Open one layer at a time, from the outside in.</div>'


class Form:
    def __init__(self, drill: "Drill") -> None:
        self.drill = drill
        self.ticket, self.feedback, self.score = w.HTML(), w.HTML(), w.HTML()
        self.evidence = w.HTML()
        self.tabs = {layer: _button(LAYERS[layer]) for layer in EVIDENCE}
        self.layer = _menu("Layer", LAYERS)
        self.cause = _menu("Cause", {})
        self.action = _menu("Next action", {name: action.summary for name, action in ACTIONS.items()})
        self.menus = (self.layer, self.cause, self.action)
        self.check, self.next = _button("Check my answer"), _button("Skip")
        tabs = w.GridBox([*self.tabs.values()], layout={"grid_template_columns": "repeat(auto-fit, minmax(11em, 1fr))"})
        parts = [
            *(self.ticket, _heading("Evidence"), tabs, self.evidence),
            *(_heading("Your answer"), *self.menus, w.HBox([self.check, self.next]), self.feedback, self.score),
        ]
        self.widget = w.VBox(parts, layout={"max_width": "63em"})
        for layer, button in self.tabs.items():
            button.on_click(partial(self._open, layer))
        self.layer.observe(self._offer_causes, "value")
        for menu in self.menus:
            menu.observe(self.refresh, "value")
        self.check.on_click(lambda _: drill.answer(*(menu.value for menu in self.menus)))
        self.next.on_click(lambda _: drill.next())
        self.clear()

    def clear(self) -> None:
        self.evidence.value, self.layer.value, self.action.value = _PANE.format(_HINT), "", ""
        self._mark_tabs(None)
        self.refresh()

    def _open(self, layer: str, _: object) -> None:
        self.evidence.value = _PANE.format(self.drill.look(layer).markup)
        self._mark_tabs(layer)

    def _mark_tabs(self, current: str | None) -> None:
        for layer, button in self.tabs.items():
            button.button_style = "primary" if layer == current else ""
            button.icon = "folder-open" if layer == current else "eye" if layer in self.drill.opened else "eye-slash"

    def _offer_causes(self, _: object) -> None:
        causes = causes_in(self.layer.value)
        self.cause.options = _options(causes)
        self.cause.value = next(iter(causes)) if len(causes) == 1 else ""

    def refresh(self, _: object = None) -> None:
        feedback = self.drill.feedback
        answered = feedback is not None
        self.ticket.value = self.drill.ticket.markup
        self.feedback.value, self.score.value = (feedback.markup, self.drill.score.markup) if feedback else ("", "")
        self.layer.disabled = self.action.disabled = answered
        self.cause.disabled = answered or not self.layer.value
        self.check.disabled = answered or not all(menu.value for menu in self.menus)
        self.check.button_style = "" if self.check.disabled else "primary"
        self.next.description, self.next.button_style = ("Next incident", "primary") if answered else ("Skip", "")


def _heading(words: str) -> w.HTML:
    return w.HTML(f"<b>{words}</b>", layout={"margin": "8px 2px 0"})


def _button(words: str) -> w.Button:
    return w.Button(description=words, layout={"width": "auto"})


def _options(choices: dict[str, str]) -> list[tuple[str, str]]:
    return [("Choose…", ""), *((words, name) for name, words in choices.items())]


def _menu(name: str, choices: dict[str, str]) -> w.Dropdown:
    layout = {"width": "42em", "max_width": "98%"}
    return w.Dropdown(description=name, options=_options(choices), layout=layout)
