"""graphile-worker, with a deep local queue and batched completion. It keeps no history."""

from benchmarks.harness.system import scalar
from benchmarks.systems._node import NodeSystem


class Adapter(NodeSystem):
    script = "graphile_worker.js"

    def unfinished(self) -> int:
        return scalar("SELECT count(*) FROM graphile_worker._private_jobs")
