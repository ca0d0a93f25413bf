"""Inserting jobs that `Unique`, `Debounce` or `Throttle` may merge into others. `sql/merge.sql` decides."""

from collections.abc import Iterator, Sequence

import msgspec

from django_pgjobs.store.records import Cursor, Run, as_json, one

_decode_reply = msgspec.json.Decoder(list[list[int]]).decode


def insert_or_merge(cursor: Cursor, runs: Sequence[Run]) -> list[int]:
    """Return an id for each job, in order. That of a job which existed already is negated."""
    batches = [_Batch()]
    for job in _one_job_each(runs):
        if not batches[-1].add(job):
            batches.append(_Batch())
            batches[-1].add(job)
    given = as_json([jobs for batch in batches for jobs in (batch.distinct, list(batch.latest.values()))])
    (reply,) = one(cursor, "SELECT pgjobs_insert_or_merge(%s::jsonb)::text", given)
    return [
        -abs(ids[place]) if is_repeat else ids[place]
        for batch, ids in zip(batches, _decode_reply(reply)[::2], strict=True)
        for place, is_repeat in batch.places
    ]


def _one_job_each(runs: Sequence[Run]) -> Iterator[Run]:
    for run in runs:
        if "\n" in run.arguments:
            yield from (msgspec.structs.replace(run, arguments=line) for line in run.arguments.split("\n"))
        else:
            yield run


class _Batch:
    """Jobs whose fates do not depend on each other, so that one statement can insert them.

    A job with the same keys as an earlier one gets the same answer without being sent. Only `Debounce` has a
    use for such a repeat: the `latest` of each key is sent afterwards, to replace the arguments.
    """

    def __init__(self) -> None:
        self.distinct: list[Run] = []
        self.latest: dict[int, Run] = {}
        # For each job added: its place in `distinct`, and whether that is an earlier job's.
        self.places: list[tuple[int, bool]] = []
        self._place_of: dict[tuple[str, ...], int] = {}
        self._keys: set[str] = set()

    def add(self, job: Run) -> bool:
        """Refuses a job that shares only some of its keys with an earlier one."""
        if job.merge:
            keys = tuple([rule["key"] for rule in job.merge])
            if (place := self._place_of.get(keys)) is not None:
                if job.merge[0]["kind"] == "debounce":
                    self.latest[place] = job
                self.places.append((place, True))
                return True
            if not self._keys.isdisjoint(keys):
                return False
            self._keys.update(keys)
            self._place_of[keys] = len(self.distinct)
        self.places.append((len(self.distinct), False))
        self.distinct.append(job)
        return True
