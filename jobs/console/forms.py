"""Draws a job's parameters as fields. It hands their text on as it came: `jobs.operations` judges it."""

import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from django import forms
from django.utils.html import escape

from jobs.console.choosers import Chooser
from jobs.definition.blueprint import Blueprint
from jobs.definition.parameters import Parameter, ParameterKind
from jobs.operations.inputs.parameters import text_of
from jobs.parameters import arguments

READ_OPTIONS = {
    "encoding": ("Encoding", "Such as cp1252 or utf-16", ()),
    "delimiter": ("Separator", "Such as ; or | or tab", ()),
    "date_order": ("Date order", "", (("DMY", "Day first"), ("MDY", "Month first"), ("YMD", "Year first"))),
    "decimal_mark": ("Decimal mark", "", ((".", "Point: 1,234.56"), (",", "Comma: 1.234,56"))),
    "sheet": ("Sheet", "Of a workbook", ()),
    "header_line": ("Header line", "Such as 3", ()),
    "quote": ("Quote", "Such as ' or none", ()),
    "escape": ("Escape", "Such as \\", ()),
    "century": ("Century of two-digit years", "From, such as 2000", ()),
    "date_serials": ("Date serials", "", (("1900", "Days since 1900"), ("1904", "Days since 1904"))),
    "empty_values": ("Empty values", "Such as n/a,NULL", ()),
}
PICKERS = {
    ParameterKind.DATE: ("date", r"\d{4}-\d\d-\d\d"),
    ParameterKind.TIME: ("time", r"\d\d:\d\d(:\d\d)?"),
    ParameterKind.DATETIME: ("datetime-local", r"\d{4}-\d\d-\d\dT\d\d:\d\d(:\d\d)?"),
}


class ParameterForm(forms.Form):
    """Its fields are named as the operations name them: `month`, `source`, `source.encoding`."""

    how_it_is_kept = "A restart keeps it if this is left empty."

    def __init__(
        self, job: Blueprint, texts: Mapping[str, str], choosers: Mapping[str, Chooser], names: Iterable[str]
    ) -> None:
        super().__init__({self.add_prefix(name): text for name, text in texts.items()}, use_required_attribute=False)
        self.parameters = [job.parameters[name] for name in names]
        self._job, self._texts, self._choosers = job, texts, choosers
        self._needing_options: set[str] = set()
        for parameter in self.parameters:
            self.fields[parameter.name] = self._field(parameter, texts.get(parameter.name, ""))
            for option in READ_OPTIONS if parameter.takes_files else ():
                name = f"{parameter.name}.{option}"
                self.fields[name] = _option_field(option, texts.get(name, ""))

    def values(self) -> dict[str, Any]:
        """An encoding that is left empty is not given, so a file that was read before keeps its own."""
        texts = {name: self._texts.get(name, "").replace("\r\n", "\n") for name in self.fields}
        texts = {name: text for name, text in texts.items() if text or not name.endswith(".encoding")}
        return texts | {name: chooser.value for name, chooser in self._choosers.items()}

    def blame(self, errors: Mapping[str, str], needing_options: Iterable[str] = ()) -> None:
        """`needing_options` are the parameters whose files a read option may help."""
        self._needing_options.update(needing_options)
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
                "shows_options": in_use or parameter.name in self._needing_options,
            }

    def hint(self, parameter: Parameter) -> str:
        if parameter.secret:
            return f"A secret, so it is never filled in for you. {self.how_it_is_kept}"
        if parameter.many:
            return f"A {parameter.expects}: one on each line, or with commas between them."
        if parameter.kind == ParameterKind.DATETIME:
            return f"In the time zone {self._job.time_zone}."
        is_number = parameter.kind in (ParameterKind.WHOLE_NUMBER, ParameterKind.DECIMAL)
        return f"A {parameter.expects}." if is_number and not parameter.help else ""

    def picker(self, parameter: Parameter, text: str) -> forms.Widget | None:
        """A widget that spares the typing, if the parameter has one."""
        if choices := ["yes", "no"] if parameter.kind == ParameterKind.YES_NO else parameter.choices:
            has_default = not parameter.required and parameter.default is not None
            return _select([(choice, choice) for choice in choices], text, None if has_default and text else "")
        kind, readable = PICKERS.get(parameter.kind, ("", ""))
        # A picker would silently drop text that it cannot read, such as 2008/01/01 from an address.
        if kind and (not text or re.fullmatch(readable, text)):
            return forms.TextInput({"type": kind, "step": 1})
        return None

    def _field(self, parameter: Parameter, text: str) -> forms.Field:
        widget: forms.Widget
        if parameter.secret:
            widget = forms.PasswordInput({"autocomplete": "new-password"})
        elif parameter.many or "\n" in text:
            widget = forms.Textarea({"rows": 4})
        else:
            widget = self.picker(parameter, text) or forms.TextInput({"autocomplete": "off"})
        if parameter.required:
            widget.attrs["aria-required"] = "true"
        label = f"{parameter.name} (optional)" if parameter.default is None else parameter.name
        help_text = escape(f"{parameter.help} {self.hint(parameter)}".strip())  # Crispy writes it as HTML.
        return forms.Field(label=label, widget=widget, required=False, help_text=help_text)


def default_texts(job: Blueprint) -> dict[str, str]:
    return {
        name: text_of(arguments.encode(parameter, default))
        for name, parameter in job.parameters.items()
        if not (parameter.required or parameter.secret) and (default := parameter.default_value()) is not None
    }


def _option_field(option: str, text: str) -> forms.Field:
    label, hint, choices = READ_OPTIONS[option]
    blank = "As the job says" if option == "date_serials" else "Automatic"
    widget = _select(choices, text, blank) if choices else forms.TextInput({"placeholder": hint})
    return forms.Field(label=label, widget=widget, required=False)


def _select(choices: Iterable[tuple[str, str]], text: str, blank: str | None) -> forms.Select:
    """Text that is none of the choices is kept as one more, for the operations to accept or refuse."""
    options = {**({} if blank is None else {"": blank}), **dict(choices)}
    options.setdefault(text, text)
    return forms.Select(choices=list(options.items()))
