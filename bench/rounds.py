"""Measurements of a copy in rounds."""

from __future__ import annotations

import time
from dataclasses import replace

from cluster import pgbench
from trial import Result, Trial
from workloads import ONE_SNAPSHOT, POOL

MEASURES = ("bytes_sent", "oldest_xmin", "slot_wal", "changing", "key_memory")


class RoundsTrial(Trial):
    def set(self, name: str, value: str) -> None:
        self.subscriber.execute(f"ALTER SYSTEM SET syncpool.{name} = {value}",
                                "SELECT pg_reload_conf()")

    def begin(self) -> None:
        self.publisher.execute("CREATE PUBLICATION pub FOR ALL TABLES")
        self.subscribe()

    def wait_for_share(self, share: float) -> None:
        self.require(f"{share:.0%} of the rows", lambda: self.subscriber.value(
            f"SELECT rows_copied > {share * self.workload.rows} FROM syncpool.progress"))

    def measure_bytes_sent(self) -> Result:
        """As a multiple of what one binary COPY sends."""
        self.sync_nowhere()
        once = self.publisher.relayed()
        self.begin()
        for share, cluster, mode in ((0.35, self.publisher, "fast"),
                                     (0.60, self.subscriber, "immediate"),
                                     (0.85, self.publisher, "immediate")):
            self.wait_for_share(share)
            cluster.restart(mode)
        sync = self.time_until(time.monotonic(), self.ready)
        return replace(sync, value=(self.publisher.relayed() - once) / once)

    def peak(self, query: str) -> Result:
        """The query's greatest result on the publisher, during a copy under steady updates.

        A slot can only move on to a record of the running transactions.  A server writes one
        every 15 s, which is a twentieth of the default snapshot age.  Here the age is 1 s, so
        checkpoints stand in for that.
        """
        greatest = 0.0

        def sample_until_ready() -> bool:
            nonlocal greatest
            self.publisher.execute("CHECKPOINT")
            greatest = max(greatest, float(self.publisher.value(query) or 0))
            return self.ready()

        if self.contender == POOL:
            self.set("max_snapshot_age", "'1s'")
        update = (f"\\set id random(1, {self.workload.rows})\n"
                  "UPDATE t1 SET n = n + 1 WHERE id = :id;")
        with pgbench(self.publisher, "steady", update, "--rate=200"):
            self.begin()
            sync = self.time_until(time.monotonic(), sample_until_ready)
        return replace(sync, value=greatest)

    def measure_oldest_xmin(self) -> Result:
        return self.peak("SELECT greatest((SELECT max(age(backend_xmin)) FROM pg_stat_activity), "
                         "(SELECT max(age(xmin)) FROM pg_replication_slots))")

    def measure_slot_wal(self) -> Result:
        return self.peak("SELECT max(pg_current_wal_lsn() - restart_lsn) / 2 ^ 20 "
                         "FROM pg_replication_slots WHERE slot_name <> 'sub'")

    def measure_changing(self) -> Result:
        """One statement updates every hundredth row once the copy has begun."""
        if self.contender != ONE_SNAPSHOT:
            self.set("max_snapshot_age", "'1s'")
        started = time.monotonic()
        self.begin()
        self.wait_for_share(0)
        self.publisher.execute("UPDATE t1 SET n = n + 1 WHERE id = ANY (ARRAY("
                               f"SELECT generate_series(1, {self.workload.rows}, 100)))")
        return self.time_until(started, self.ready)

    def measure_key_memory(self) -> Result:
        """The copy crawls on in short rounds until all the new rows are in."""
        self.set("max_rate", "'100kB'")
        self.set("max_snapshot_age", "'1s'")
        self.begin()
        self.wait_for_share(0)
        for low in range(0, self.workload.changes, 10_000):
            self.publisher.execute(
                f"INSERT INTO t1 (id) SELECT -g FROM generate_series({low + 1}, {low + 10_000}) g")
        self.set("max_snapshot_age", "DEFAULT")
        self.set("max_rate", "DEFAULT")
        return self.peak_memory()
