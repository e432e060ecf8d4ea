"""Draws a job's parameters as fields. It hands their text on as it came: `jobs.operations` judges it."""

import csv
import io
import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from django import forms
from django.utils.html import escape

from jobs.console.choosers import Chooser
from jobs.definition.blueprint import Blueprint
from jobs.definition.parameters import Kind, Parameter
from jobs.engine import arguments

READ_OPTIONS = {
    "encoding": ("Encoding", "Such as cp1252 or utf-16", ()),
    "delimiter": ("Separator", "Such as ; or | or tab", ()),
    "date_order": ("Date order", "", (("DMY", "Day first"), ("MDY", "Month first"))),
    "decimal_mark": ("Decimal mark", "", ((".", "Point: 1,234.56"), (",", "Comma: 1.234,56"))),
    "sheet": ("Sheet", "Of a workbook", ()),
}
PICKERS = {
    Kind.DATE: ("date", r"\d{4}-\d\d-\d\d"),
    Kind.TIME: ("time", r"\d\d:\d\d(:\d\d)?"),
    Kind.DATETIME: ("datetime-local", r"\d{4}-\d\d-\d\dT\d\d:\d\d(:\d\d)?"),
}


class ParameterForm(forms.Form):
    """Its fields are named as the operations name them: `month`, `source`, `source.encoding`."""

    def __init__(
        self, job: Blueprint, texts: Mapping[str, str], choosers: Mapping[str, Chooser], names: Iterable[str]
    ) -> None:
        super().__init__(texts, use_required_attribute=False)
        self.parameters = [job.parameters[name] for name in names]
        self._choosers = choosers
        for parameter in self.parameters:
            self.fields[parameter.name] = _field(job, parameter, texts.get(parameter.name, ""))
            for option, (label, hint, choices) in READ_OPTIONS.items() if parameter.takes_files else ():
                name = f"{parameter.name}.{option}"
                widget = (
                    _select(choices, texts.get(name, ""), "Automatic")
                    if choices
                    else forms.TextInput({"placeholder": hint})
                )
                self.fields[name] = forms.Field(label=label, widget=widget, required=False)

    def values(self) -> dict[str, Any]:
        texts = {name: self.data.get(name, "").replace("\r\n", "\n") for name in self.fields}
        return texts | {name: chooser.value for name, chooser in self._choosers.items()}

    def blame(self, errors: Mapping[str, str]) -> None:
        for name, message in errors.items():
            self.add_error(name if name in self.fields else None, message)

    def rows(self) -> Iterator[dict[str, Any]]:
        for parameter in self.parameters:
            field = self[parameter.name]
            options = [self[f"{parameter.name}.{option}"] for option in READ_OPTIONS if parameter.takes_files]
            in_use = any(option.errors or option.value() for option in options)
            yield {
                "field": field,
                "chooser": self._choosers.get(parameter.name),
                "options": options,
                "shows_options": in_use or is_about_an_option(" ".join(map(str, field.errors))),
            }


def is_about_an_option(message: str) -> bool:
    return any(f"{option} option" in message or f".{option} " in message for option in READ_OPTIONS)


def default_texts(job: Blueprint) -> dict[str, str]:
    return {
        name: text_of(arguments.encode(parameter, default))
        for name, parameter in job.parameters.items()
        if not (parameter.required or parameter.secret) and (default := parameter.default_value()) is not None
    }


def text_of(stored: Any) -> str:
    """A stored value as text that gives the same value again."""
    if not isinstance(stored, list):
        return arguments.as_text(stored)
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows([arguments.as_text(each)] for each in stored)
    return text.getvalue().rstrip("\n")


def _field(job: Blueprint, parameter: Parameter, text: str) -> forms.Field:
    hints = [parameter.help]
    if parameter.secret:
        hints.append("A secret, so it is never filled in for you. A restart keeps it if this is left empty.")
    elif parameter.many:
        hints.append(f"A {parameter.expects}: one on each line, or with commas between them.")
    elif parameter.kind == Kind.DATETIME:
        hints.append(f"In the time zone {job.time_zone}.")
    elif parameter.kind in (Kind.WHOLE_NUMBER, Kind.DECIMAL) and not parameter.help:
        hints.append(f"A {parameter.expects}.")
    widget = _widget(parameter, text)
    if parameter.required:
        widget.attrs["aria-required"] = "true"
    label = f"{parameter.name} (optional)" if parameter.default is None else parameter.name
    # Crispy writes help as HTML.
    return forms.Field(label=label, widget=widget, required=False, help_text=escape(" ".join(filter(None, hints))))


def _widget(parameter: Parameter, text: str) -> forms.Widget:
    if parameter.secret:
        return forms.PasswordInput({"autocomplete": "new-password"})
    if parameter.many or "\n" in text:
        return forms.Textarea({"rows": 4})
    if choices := ["yes", "no"] if parameter.kind == Kind.YES_NO else parameter.choices:
        has_default = not parameter.required and parameter.default is not None
        return _select([(choice, choice) for choice in choices], text, None if has_default and text else "")
    picker, readable = PICKERS.get(parameter.kind, ("text", ""))
    # A picker would silently drop text that it cannot read, such as 2008/01/01 from an address.
    if picker != "text" and (not text or re.fullmatch(readable, text)):
        return forms.TextInput({"type": picker, "step": 1})
    return forms.TextInput({"autocomplete": "off"})


def _select(choices: Iterable[tuple[str, str]], text: str, blank: str | None) -> forms.Select:
    """Text that is none of the choices is kept as one more, for the operations to accept or refuse."""
    options = {**({} if blank is None else {"": blank}), **dict(choices)}
    options.setdefault(text, text)
    return forms.Select(choices=list(options.items()))
