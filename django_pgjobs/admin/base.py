"""What all of the app's pages share."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any
from urllib.parse import urlencode

from django.contrib import admin
from django.contrib.admin.models import CHANGE, LogEntry
from django.contrib.admin.options import get_content_type_for_model
from django.core.exceptions import PermissionDenied
from django.db import connections, transaction
from django.template.response import TemplateResponse
from django.urls import URLPattern, reverse

if TYPE_CHECKING:
    from django.db.models import Model, QuerySet
    from django.http import HttpRequest, HttpResponse


class BaseAdmin(admin.ModelAdmin):  # type: ignore[type-arg]
    # The alias whose queue this shows. By default, the one that jobs are written to.
    database: str | None = None
    show_facets = admin.ShowFacets.NEVER

    class Media:
        css = {"all": ["django_pgjobs/admin.css"]}

    @property
    def alias(self) -> str:
        from django_pgjobs.store.databases import connection_for

        return connection_for(self.database).alias

    def get_queryset(self, request: HttpRequest) -> QuerySet[Any]:
        return super().get_queryset(request).using(self.alias)

    def get_urls(self) -> list[URLPattern]:
        """A bulk action commits batch by batch, which `ATOMIC_REQUESTS` would undo."""
        urls = [*self.get_own_urls(), *super().get_urls()]
        for url in urls:
            for alias in connections:
                transaction.non_atomic_requests(alias)(url.callback)
        return urls

    def get_own_urls(self) -> list[URLPattern]:
        return []

    def may(self, request: HttpRequest, codename: str) -> bool:
        user: Any = request.user
        return bool(user.has_perm(f"django_pgjobs.{codename}"))

    def require_view(self, request: HttpRequest) -> None:
        if not self.has_view_permission(request):
            raise PermissionDenied

    def url(self, page: str, *args: object, **query: str) -> str:
        """`page` is like "deadjob_changelist"."""
        path = reverse(f"admin:django_pgjobs_{page}", args=args, current_app=self.admin_site.name)
        return f"{path}?{urlencode(query)}" if query else path

    def render(self, request: HttpRequest, template: str, **context: Any) -> TemplateResponse:
        request.current_app = self.admin_site.name
        # What the admin's templates for a list and for a form need, to draw a page around ours.
        shared = {
            "opts": self.opts,
            "cl": {"opts": self.opts},
            "media": self.media,
            "has_view_permission": True,
            "actions_on_top": True,
            "subtitle": None,
        }
        return TemplateResponse(
            request, f"django_pgjobs/{template}", self.admin_site.each_context(request) | shared | context
        )

    def log(
        self, request: HttpRequest, subjects: Iterable[tuple[object, str]], message: str
    ) -> list[LogEntry]:
        """Each subject is an id, or None, and a description. Rows may be gone, so it takes no instances."""
        model: type[Model] = self.opts.concrete_model or self.model
        content_type = get_content_type_for_model(model)
        return LogEntry.objects.bulk_create(
            LogEntry(
                user_id=request.user.pk,
                content_type_id=content_type.pk,
                object_id=None if pk is None else str(pk),
                object_repr=description[:200],
                action_flag=CHANGE,
                change_message=message,
            )
            for pk, description in subjects
        )


class ReadOnlyAdmin(BaseAdmin):
    """Rows that only the engine writes."""

    def has_add_permission(self, request: HttpRequest) -> bool:
        return False

    def has_change_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return False

    def has_delete_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return False


class BoardAdmin(ReadOnlyAdmin):
    """A page of its own, where the model's list would be."""

    def board(self, request: HttpRequest, **context: Any) -> HttpResponse:
        raise NotImplementedError

    def changelist_view(
        self, request: HttpRequest, extra_context: dict[str, Any] | None = None
    ) -> HttpResponse:
        self.require_view(request)
        return self.board(request, **(extra_context or {}))
