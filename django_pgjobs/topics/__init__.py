"""Topics: a log of events that any number of subscriptions read, each from its own position.

To follow an event: `topic.py`, `../store/topics/publish.sql`, `../worker/subscriptions.py`,
`../store/topics/consume.sql`, `delivery.py`, `trouble.py`.
"""

from django_pgjobs.topics.events import Event, Message
from django_pgjobs.topics.topic import Topic, events_published

__all__ = ["Event", "Message", "Topic", "events_published"]
