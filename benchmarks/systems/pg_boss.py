"""pg-boss, with notifications on and one handler call for each large batch."""

from benchmarks.harness.system import scalar
from benchmarks.systems._node import NodeSystem


class Adapter(NodeSystem):
    script = "pg_boss.js"

    def unfinished(self) -> int:
        return scalar("SELECT count(*) FROM pgboss.job WHERE name = 'noop' AND state < 'completed'")

    def succeeded(self) -> int:
        return scalar("SELECT count(*) FROM pgboss.job WHERE name = 'noop' AND state = 'completed'")
