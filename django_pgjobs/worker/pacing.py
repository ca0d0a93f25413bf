"""When a dispatcher that has room should next look for jobs."""

# Not every enqueue notifies, so it polls as well: quickly after any sign of work, then ever more slowly.
QUICKEST_POLL = 0.003
SLOWEST_POLL = 0.5
SLOWEST_POLL_UNAIDED = 0.2
# After this many looks in a row that found nothing, notifications are probably for other queues.
FALSE_ALARMS = 20
DEAF_POLL = 0.02


class Pacing:
    def __init__(self) -> None:
        self.look_at = 0.0
        self._active_at = self._found_at = 0.0
        self._false_alarms = 0

    @property
    def is_listening(self) -> bool:
        return self._false_alarms < FALSE_ALARMS

    def expect_work(self, now: float) -> None:
        self.look_at = self._active_at = self._found_at = now
        self._false_alarms = 0

    def notified(self, now: float) -> None:
        if now > self._active_at + DEAF_POLL:
            self._false_alarms = min(self._false_alarms, FALSE_ALARMS - 2)
        self._active_at = now
        self.look_at = min(self.look_at, now if self.is_listening else now + DEAF_POLL)
        self._false_alarms += 1

    def came_short(self, now: float, found: bool, due: float | None, *, polls_only: bool) -> None:
        if found or not self._found_at:
            self._active_at = self._found_at = now
            self._false_alarms = 0
        quiet_for = now - self._active_at
        if quiet_for > DEAF_POLL:
            self._false_alarms = 0
        quickest = QUICKEST_POLL if self.is_listening else DEAF_POLL
        pause = min(max(quiet_for / 2, quickest), SLOWEST_POLL_UNAIDED if polls_only else SLOWEST_POLL)
        self.look_at = now + pause if due is None else min(now + pause, due)

    def may_end_burst(self, now: float, due: float | None, met_locks: bool) -> bool:
        """Rules put jobs off by a few milliseconds, and a locked row is usually another worker's claim."""
        return (due is None or due > now + 0.06) and (not met_locks or now > self._found_at + 1)
