"""Measurements of syncpool.verify() and syncpool.repair()."""

from __future__ import annotations

import time

from trial import Result, Trial
from workloads import RESYNC, SYNC

MEASURES = ("verify", "repair")
DAMAGED_ROWS = 100


class ComparisonTrial(Trial):
    def sync_and_settle(self) -> Result:
        """Leaves neither hint bits to set nor a checkpoint to run for what is timed next."""
        result = self.sync_subscription()
        self.require("the pool to rest", lambda: not self.subscriber.rows(
            "SELECT FROM syncpool.workers WHERE relid IS NOT NULL"))
        self.subscriber.execute("VACUUM", "CHECKPOINT")
        return result

    def measure_verify(self) -> Result:
        sync = self.sync_and_settle()
        if self.contender == SYNC:
            return sync

        started = time.monotonic()
        results = self.subscriber.rows("SELECT DISTINCT result FROM syncpool.verify('sub')")
        elapsed = time.monotonic() - started
        if results != [("equal",)]:
            raise RuntimeError(f"{self.contender} found {results}")
        return Result(elapsed)

    def measure_repair(self) -> Result:
        """Until the table is ready again."""
        # Both restart the apply worker, which the server holds back if it has only just begun.
        self.subscriber.execute("ALTER SYSTEM SET wal_retrieve_retry_interval = '100ms'",
                                "SELECT pg_reload_conf()")
        self.sync_and_settle()
        step = self.workload.rows // DAMAGED_ROWS
        self.subscriber.execute(f"UPDATE t1 SET n = -1 WHERE id % {step} = 0")

        function = "resync" if self.contender == RESYNC else "repair"
        started = time.monotonic()
        self.subscriber.execute(f"SELECT syncpool.{function}('sub', 't1')")
        return self.time_until(started, self.ready)
