import threading

import pytest

from django_pgjobs.maintenance.service import Turn
from django_pgjobs.store.maintenance import BoundedCursor
from tests.support import connect


@pytest.fixture
def cursor(transactional_db):
    with connect(autocommit=True) as connection:
        yield BoundedCursor(connection, 60)


@pytest.fixture
def take_turn(cursor):
    """Runs one turn of a service here and now."""

    def take(run, state=None):
        run(turn := Turn(cursor, state or {}, threading.Event(), has_time=True))
        return turn

    return take
