from contextlib import closing

import pytest

from tests.workers.support import Proxy


@pytest.fixture
def proxy(transactional_db):
    with closing(Proxy()) as proxy:
        yield proxy
