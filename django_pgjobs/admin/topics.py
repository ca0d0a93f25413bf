"""Topics, their subscriptions and their newest events."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from django.contrib import admin
from django.http import Http404, HttpResponseRedirect
from django.utils.html import format_html

from django_pgjobs.admin.base import BoardAdmin

if TYPE_CHECKING:
    from django.http import HttpRequest, HttpResponse

    from django_pgjobs.models import StoredEvent

# A page counts this many unread events in each shard.
MOST_UNREAD = 10_000
MOST_EVENTS = 100


class SubscriptionAdmin(BoardAdmin):
    def board(self, request: HttpRequest, **context: Any) -> HttpResponse:
        from django_pgjobs.topics import control

        return self.render(
            request,
            "topics.html",
            title="Topics and subscriptions",
            topics=control.topics(self.alias),
            subscriptions=control.subscriptions(self.alias, most=MOST_UNREAD),
            most_unread=MOST_UNREAD,
            **context,
        )

    def change_view(self, request: HttpRequest, *args: Any, **kwargs: Any) -> HttpResponse:
        return HttpResponseRedirect(self.url("subscription_changelist"))


class EventAdmin(BoardAdmin):
    fields = readonly_fields = ("topic", "type", "key", "published_at", "contents")

    def board(self, request: HttpRequest, **context: Any) -> HttpResponse:
        from django_pgjobs.topics import control

        topic, names = request.GET.get("topic"), [topic.name for topic in control.topics(self.alias)]
        if topic is not None and topic not in names:
            raise Http404("There is no such topic.")
        return self.render(
            request,
            "events.html",
            title="Recent events",
            topic=topic,
            topics=names,
            events=control.recent_events(topic, MOST_EVENTS, self.alias),
            **context,
        )

    @admin.display(description="payload")
    def contents(self, event: StoredEvent) -> str:
        from django_pgjobs.operations.values import printed

        return format_html('<pre class="pgjobs-block">{}</pre>', printed(event.payload))
