import pytest

from tests.rules.support import Hand


@pytest.fixture
def new_hand(transactional_db):
    hands = []

    def new(*args):
        hands.append(Hand(*args))
        return hands[-1]

    yield new
    for hand in hands:
        hand.connection.close()


@pytest.fixture
def hand(new_hand):
    return new_hand()
