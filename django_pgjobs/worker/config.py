"""How a worker was asked to run."""

import dataclasses
import sys

# For heartbeats, the scheduler, quick housekeeping, and two slow turns of it.
KEEPER_CONNECTIONS = 5


@dataclasses.dataclass(frozen=True)
class Config:
    database: str
    # None serves every queue.
    queues: tuple[str, ...] | None = None
    exclude_queues: tuple[str, ...] = ()
    processes: int = 1
    threads: int = 8
    burst: bool = False
    shutdown_timeout: float = 25
    max_jobs: int | None = None
    max_memory: int | None = None
    reload: bool = False
    health_file: str | None = None
    verbosity: int = 1
    # Forking is only safe on Linux.
    start_method: str = "fork" if sys.platform == "linux" else "spawn"

    @property
    def spare_processes(self) -> int:
        """A child that is due for recycling can wait long for one job, while its other threads stand idle."""
        return int(bool(self.max_jobs or self.max_memory) and self.threads > 1)

    @property
    def max_connections(self) -> int:
        """Per child: its threads, its dispatcher and the ORM calls of async jobs."""
        return (self.processes + self.spare_processes) * (self.threads + 2) + KEEPER_CONNECTIONS
