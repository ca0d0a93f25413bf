"""Connections that a worker keeps for itself, apart from Django's and from its pool."""

from typing import Any

from django.db import connections

from django_pgjobs import conf

# So that a peer which vanishes without a word is noticed in seconds.
_KEEPALIVE = {
    "connect_timeout": 10,
    "keepalives_idle": 5,
    "keepalives_interval": 2,
    "keepalives_count": 3,
    "tcp_user_timeout": 15_000,
}


def private_connection(database: str, role: str) -> Any:
    """An unopened wrapper of the project's own backend class, so that its way of authenticating applies."""
    shared = connections[conf.settings().DIRECT_DATABASES.get(database, database)]
    options = {**_KEEPALIVE, "application_name": f"pgjobs {role}", **shared.settings_dict["OPTIONS"]}
    options.pop("pool", None)
    options.pop("isolation_level", None)
    return type(shared)({**shared.settings_dict, "OPTIONS": options, "AUTOCOMMIT": True}, database)
