"""The forms of the user pages. They check a value's shape, and `jobs.accounts` judges it."""

from collections.abc import Iterator, Mapping
from functools import reduce
from operator import or_
from typing import Any

from django import forms
from django.contrib.auth.models import User
from django.db.models import Q, QuerySet
from django.http import QueryDict
from django_filters import CharFilter, ChoiceFilter

from jobs.accounts.auditing import DETAILS
from jobs.accounts.editing import Profile
from jobs.accounts.rights import limiting_groups
from jobs.definition import registry
from jobs.operations.access import GROUPS
from jobs.web.filters import Search

ROLES = {
    "Viewer": "Sees jobs, runs and counts.",
    "Operator": "Also sees records and logs, and launches, restarts and repairs.",
    "Admin": "Also manages users, and sees the audit trail.",
}
NO_GROUP = "-"


class UserFilter(Search):
    q = CharFilter(label="Name or email address", method="by_text", widget=forms.SearchInput, max_length=300)
    group = CharFilter(label="Role or group", method="by_group")
    active = ChoiceFilter(
        "is_active", label="State", choices=[("True", "Active"), ("False", "Deactivated")], empty_label="Any"
    )

    def __init__(self, data: QueryDict, rows: QuerySet[User]) -> None:
        super().__init__(data, rows)
        names = dict.fromkeys([*GROUPS, *sorted(limiting_groups())])
        self.offer("group", [*((name, name) for name in names), (NO_GROUP, "None")])

    def by_text(self, rows: QuerySet[User], _: str, text: str) -> QuerySet[User]:
        for word in text.split():
            rows = rows.filter(reduce(or_, (Q(**{f"{name}__icontains": word}) for name in ("username", *DETAILS))))
        return rows

    def by_group(self, rows: QuerySet[User], _: str, name: str) -> QuerySet[User]:
        return rows.filter(groups=None, is_superuser=False) if name == NO_GROUP else rows.filter(groups__name=name)


class AccountForm(forms.Form):
    def blame(self, errors: Mapping[str, str]) -> None:
        for name, message in errors.items():
            self.add_error(name if name in self.fields else None, message)


class ProfileForm(AccountForm):
    first_name = forms.CharField(required=False)
    last_name = forms.CharField(required=False)
    email = forms.CharField(label="Email address", required=False, widget=forms.EmailInput)
    groups = forms.Field(required=False, widget=forms.CheckboxSelectMultiple)

    def __init__(self, data: QueryDict | None, offered: list[str], **options: Any) -> None:
        super().__init__(data, **options)
        self._offered = offered

    def boxes(self) -> Iterator[tuple[str, str, bool]]:
        """Each group on offer, what it gives, and whether it is ticked."""
        limited = sorted(registry.limited_jobs().items())
        for name in self._offered:
            jobs = ", ".join(job for job, groups in limited if name in groups)
            meaning = f"{ROLES.get(name, '')} {f'Gives access to {jobs}.' if jobs else ''}"
            yield name, meaning.strip(), name in (self["groups"].value() or ())

    @property
    def profile(self) -> Profile:
        values = self.cleaned_data
        return Profile({name: values[name] for name in DETAILS}, frozenset(values["groups"] or ()))


class PasswordForm(AccountForm):
    password = forms.CharField(strip=False, widget=forms.PasswordInput({"autocomplete": "new-password"}))
    again = forms.CharField(
        label="Password again", strip=False, widget=forms.PasswordInput({"autocomplete": "new-password"})
    )

    def clean_again(self) -> str:
        again: str = self.cleaned_data["again"]
        if again != self.cleaned_data.get("password", again):
            raise forms.ValidationError("The two passwords differ.")
        return again


class AddForm(ProfileForm, PasswordForm):
    username = forms.CharField(help_text="Letters, digits and @ . + - _")


class EditForm(ProfileForm):
    seen = forms.JSONField(widget=forms.HiddenInput)

    def __init__(
        self, data: QueryDict | None, offered: list[str], stored: Profile, draft: Profile | None = None
    ) -> None:
        """Unless it is given data, it shows the draft or else what is stored."""
        shown = draft or stored
        seen = {**stored.details, "groups": [name for name in offered if name in stored.groups]}
        super().__init__(data, offered, initial={**shown.details, "groups": shown.groups, "seen": seen})

    def clean_seen(self) -> Profile:
        seen = self.cleaned_data["seen"]
        try:
            return Profile({name: str(seen[name]) for name in DETAILS}, frozenset(map(str, seen["groups"])))
        except (KeyError, TypeError):
            raise forms.ValidationError("This form is damaged. Reload the page.") from None
