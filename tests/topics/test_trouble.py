import random

import pytest

from django_pgjobs.store.topics.consume import Trouble
from django_pgjobs.topics.trouble import Cause, next_step


def test_a_batch_is_retried_whole_and_then_halved():
    step = next_step(Trouble(failures=1), Cause.RAISED, 9, 100, max_attempts=3)
    assert (step.trouble, step.backs_off) == (Trouble(failures=2), True)
    step = next_step(step.trouble, Cause.RAISED, 9, 100, max_attempts=3)
    assert (step.trouble, step.backs_off) == (Trouble(cap=5, cap_until=100), False)


def test_a_lost_process_spends_no_attempt():
    assert next_step(Trouble(), Cause.DIED, 1, 5, max_attempts=1).trouble.failures == 0


@pytest.mark.parametrize("cause", Cause)
def test_any_cause_finds_its_event_in_few_steps(cause):
    for bad in random.Random(1).sample(range(1, 1001), 50):
        trouble, after = Trouble(), 0
        for _ in range(35):
            reach = after + (trouble.cap or 1000)
            if reach < bad:
                after, trouble = reach, Trouble(cap=trouble.cap, cap_until=trouble.cap_until)
            elif (step := next_step(trouble, cause, reach - after, reach, 3)) is not None:
                trouble = step.trouble
        assert (step, after, reach) == (None, bad - 1, bad)
