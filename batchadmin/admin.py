"""Django's admin for users and groups, with its changes in the audit trail."""

from typing import Any

from django.contrib import admin
from django.contrib.admin.utils import unquote
from django.contrib.auth.admin import GroupAdmin, UserAdmin
from django.contrib.auth.models import Group, User
from django.db import transaction
from django.db.models import QuerySet
from django.http import HttpRequest, HttpResponse

from jobs.accounts import auditing
from jobs.operations.access import Actor


class Audited(admin.ModelAdmin):  # type: ignore[type-arg]
    snapshot: Any
    audit: Any

    def save_model(self, request: HttpRequest, obj: Any, form: Any, change: bool) -> None:
        form.before = self.snapshot(obj.pk)
        super().save_model(request, obj, form, change)

    def save_related(self, request: HttpRequest, form: Any, formsets: Any, change: bool) -> None:
        super().save_related(request, form, formsets, change)
        self.audit(Actor.of(request.user), form.before, self.snapshot(form.instance.pk))

    def delete_model(self, request: HttpRequest, obj: Any) -> None:
        self.audit(Actor.of(request.user), self.snapshot(obj.pk), None)
        super().delete_model(request, obj)

    @transaction.atomic
    def delete_queryset(self, request: HttpRequest, queryset: QuerySet[Any]) -> None:
        for each in queryset:
            self.delete_model(request, each)


class AuditedUserAdmin(Audited, UserAdmin):  # type: ignore[type-arg]
    snapshot = staticmethod(auditing.snapshot_of_user)
    audit = staticmethod(auditing.audit_user)

    def user_change_password(self, request: HttpRequest, id: str, form_url: str = "") -> HttpResponse:  # noqa: A002
        user = self.get_object(request, unquote(id))
        with auditing.auditing_user(Actor.of(request.user), user and user.pk):
            return super().user_change_password(request, id, form_url)


class AuditedGroupAdmin(Audited, GroupAdmin):
    snapshot = staticmethod(auditing.snapshot_of_group)
    audit = staticmethod(auditing.audit_group)


for model, audited in ((User, AuditedUserAdmin), (Group, AuditedGroupAdmin)):
    if admin.site.is_registered(model):  # Django's user is not, if the settings name another model.
        admin.site.unregister(model)
        admin.site.register(model, audited)
