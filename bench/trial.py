"""One measurement of one contender, on two running clusters."""

from __future__ import annotations

import re
import shutil
import subprocess
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from cluster import Cluster, conninfo, pgbench, wait_until
from workloads import BARE, STREAM, Workload

# For waits that are not what is being measured.
PATIENCE = 600

# Memory is sampled at this interval, so many times for each look at the workers.
MEMORY_INTERVAL = 0.005
MEMORY_SAMPLES = 20


def private_kb(pid: int) -> int:
    try:
        status = Path(f"/proc/{pid}/status").read_text(encoding="utf-8")
    except OSError:
        return 0  # it has just exited
    found = re.search(r"RssAnon:\s*(\d+)", status)
    return int(found[1]) if found else 0


def cpu_seconds(pid: int) -> float:
    return int(Path(f"/proc/{pid}/schedstat").read_text(encoding="utf-8").split()[0]) / 1e9


@dataclass(frozen=True)
class Result:
    value: float
    # Set if the run was stopped at the cap: the share of tables that were ready.
    done: float | None = None
    note: str = ""  # further figures


@dataclass
class Trial:
    workload: Workload
    contender: str
    publisher: Cluster
    subscriber: Cluster
    source: str  # how the subscriber reaches the publisher
    cap: float

    def run(self) -> Result:
        measure: Callable[[], Result] = getattr(self, f"measure_{self.workload.measure}")
        result = measure()
        if result.done is None and self.contender not in (STREAM, BARE):
            self.compare()
        return result

    def compare(self) -> None:
        """The contents must become equal, now that nothing writes."""
        tables = self.publisher.rows(
            "SELECT relname FROM pg_class WHERE relkind IN ('r', 'p') AND NOT relispartition "
            "AND relnamespace = 'public'::regnamespace")
        digest = f"count(*), sum(hash_record_extended({self.workload.shape.hashed}, 0))"
        for start in range(0, len(tables), 200):
            digests = " UNION ALL ".join(
                f"SELECT '{name}', {digest} FROM {name} t"
                for (name,) in tables[start:start + 200]) + " ORDER BY 1"
            with ThreadPoolExecutor() as threads:
                expected, found = threads.map(Cluster.rows, (self.publisher, self.subscriber),
                                              (digests, digests))
            if found != expected and not wait_until(
                    lambda: self.subscriber.rows(digests) == expected, 120):
                raise RuntimeError(f"{self.contender} left tables that differ")

    def subscribe(self, options: str = "copy_data = true") -> None:
        self.subscriber.execute(
            f"CREATE SUBSCRIPTION sub CONNECTION '{self.source}' PUBLICATION pub WITH ({options})")

    def ready(self) -> bool:
        return bool(self.subscriber.value(
            "SELECT NOT EXISTS (SELECT FROM pg_subscription_rel WHERE srsubstate <> 'r')"))

    def require(self, what: str, condition: Callable[[], object]) -> None:
        if not wait_until(condition, PATIENCE):
            raise RuntimeError(f"timed out waiting for {what}")

    def wait_for_stream(self) -> None:
        self.require("the apply worker", lambda: self.publisher.value(
            "SELECT bool_or(application_name = 'sub' AND sent_lsn >= pg_current_wal_flush_lsn()) "
            "FROM pg_stat_replication"))

    def time_until(self, started: float, finished: Callable[[], object]) -> Result:
        if wait_until(finished, self.cap):
            return Result(time.monotonic() - started)
        return Result(time.monotonic() - started, float(self.subscriber.value(
            "SELECT coalesce(avg((srsubstate = 'r')::int), 0) FROM pg_subscription_rel")))

    @contextmanager
    def writers(self) -> Iterator[None]:
        """If busy, 200 short transactions a second beside back-to-back ones of 1 s."""
        if not self.workload.busy:
            yield
            return

        # Only the long transactions use row 1, so the short ones never wait.
        pick = (f"\\set table random(1, {self.workload.tables})\n"
                f"\\set id random(2, {self.workload.rows})\n")
        update = "UPDATE t:table SET n = n + 1 WHERE id ="
        with ExitStack() as stack:
            stack.enter_context(pgbench(self.publisher, "short", f"{pick}{update} :id;",
                                        "--rate=200", "--client=4"))
            stack.enter_context(pgbench(self.publisher, "long",
                                        f"{pick}BEGIN;\n{update} 1;\n\\sleep 1 s\nCOMMIT;"))
            yield

    def start_clock(self) -> float:
        """If busy, as a long transaction begins, so that all contenders wait for as much of it."""
        if self.workload.busy:
            now = self.publisher.value("SELECT now()::text")
            self.require("a long transaction", lambda: self.publisher.rows(
                "SELECT FROM pg_stat_activity WHERE application_name = 'long' "
                f"AND backend_xid IS NOT NULL AND xact_start > '{now}'"))
        return time.monotonic()

    def measure_sync(self) -> Result:
        sync = {"pglogical": self.sync_pglogical, "pgcopydb": self.sync_pgcopydb,
                STREAM: self.sync_nowhere, BARE: self.sync_bare}
        with self.writers():
            return sync.get(self.contender, self.sync_subscription)()

    def sync_nowhere(self) -> Result:
        started = time.monotonic()
        subprocess.run(["psql", "--no-psqlrc", self.source, *(
            f"--command=COPY {name} TO STDOUT (FORMAT binary)"
            for name in self.workload.table_names())],
            env=self.publisher.environment(), stdout=subprocess.DEVNULL, check=True)
        return Result(time.monotonic() - started)

    def sync_bare(self) -> Result:
        """CREATE SUBSCRIPTION, and then each server's binary COPY, all at once and unconnected.

        The publisher's rows are thrown away, and the subscriber's tables all read one file.
        """
        rows = self.subscriber.directory / "rows"
        names = list(self.workload.table_names())
        lanes = [names[lane::self.workload.workers] for lane in range(self.workload.workers)]
        self.publisher.execute("CREATE PUBLICATION pub FOR ALL TABLES",
                               f"COPY {names[0]} TO '{rows}' (FORMAT binary)")

        def copy(cluster: Cluster, lane: list[str], where: str) -> None:
            with closing(cluster.connect()) as session:
                session.cursor().execute(
                    "".join(f"COPY {name} {where} (FORMAT binary);" for name in lane))

        started = time.monotonic()
        self.subscribe("copy_data = false")
        with ThreadPoolExecutor(2 * len(lanes)) as threads:
            for job in [threads.submit(copy, cluster, lane, where) for lane in lanes
                        for cluster, where in ((self.publisher, "TO '/dev/null'"),
                                               (self.subscriber, f"FROM '{rows}'"))]:
                job.result()
        return Result(time.monotonic() - started)

    def sync_subscription(self) -> Result:
        self.publisher.execute("CREATE PUBLICATION pub FOR ALL TABLES WITH "
                               f"(publish_via_partition_root = {self.workload.partitions > 0})")
        started = self.start_clock()
        self.subscribe()
        return self.time_until(started, self.ready)

    def sync_pglogical(self) -> Result:
        self.publisher.execute(
            "CREATE EXTENSION pglogical",
            f"SELECT pglogical.create_node('publisher', '{self.source}')",
            "SELECT pglogical.replication_set_add_all_tables('default', '{public}')")
        self.subscriber.execute(
            "CREATE EXTENSION pglogical",
            f"SELECT pglogical.create_node('subscriber', '{conninfo(self.subscriber.port)}')")
        started = self.start_clock()
        self.subscriber.execute(f"SELECT pglogical.create_subscription('sub', '{self.source}')")
        return self.time_until(started, lambda: self.subscriber.value(
            "SELECT bool_and(sync_status = 'r') FROM pglogical.local_sync_status"))

    def sync_pgcopydb(self) -> Result:
        """It creates the tables itself, so that it can build their indexes afterwards."""
        self.subscriber.execute("DROP SCHEMA public CASCADE", "CREATE SCHEMA public", "CHECKPOINT")
        directory = self.subscriber.directory.with_name("pgcopydb")
        shutil.rmtree(directory, ignore_errors=True)
        jobs = str(self.workload.workers)
        with open(directory.with_suffix(".log"), "w", encoding="utf-8") as log:
            started = time.monotonic()
            subprocess.run(["pgcopydb", "clone", "--dir", str(directory), "--source", self.source,
                            "--target", conninfo(self.subscriber.port),
                            "--table-jobs", jobs, "--index-jobs", jobs, "--use-copy-binary",
                            "--split-tables-larger-than", "100MB", "--skip-vacuum"],
                           env=self.subscriber.environment(), stdout=log, stderr=log, check=True)
            return Result(time.monotonic() - started)

    def measure_indexing(self) -> Result:
        self.publisher.execute("CREATE PUBLICATION pub FOR ALL TABLES")
        self.subscribe()
        self.require("the copy", lambda: self.subscriber.rows(
            "SELECT FROM syncpool.tables WHERE state IN ('indexing', 'ready')"))
        return self.time_until(time.monotonic(), self.ready)

    def measure_lag(self) -> Result:
        """A ready table gets 200 rows a second, which each server stamps with the time."""
        self.publisher.execute("CREATE SCHEMA side", "CREATE TABLE side.beat (sent timestamptz)",
                               "CREATE PUBLICATION pub FOR TABLE side.beat")
        self.subscriber.execute(
            "CREATE SCHEMA side",
            "CREATE TABLE side.beat (sent timestamptz, applied timestamptz "
            "DEFAULT clock_timestamp())")
        self.subscribe("copy_data = false")
        self.publisher.execute("ALTER PUBLICATION pub ADD TABLES IN SCHEMA public")
        self.wait_for_stream()

        beat = "INSERT INTO side.beat VALUES (clock_timestamp());"
        with self.writers(), pgbench(self.publisher, "beat", beat, "--rate=200"):
            self.start_clock()
            self.subscriber.execute("ALTER SUBSCRIPTION sub REFRESH PUBLICATION")
            first = self.subscriber.value("SELECT now()::text")
            sync = self.time_until(time.monotonic(), self.ready)
            last = self.subscriber.value("SELECT now()::text")
            self.require("the last row", lambda: self.subscriber.value(
                f"SELECT max(sent) > '{last}' FROM side.beat"))

        return replace(sync, value=float(self.subscriber.value(
            "SELECT 1000 * extract(epoch FROM "
            "percentile_disc(0.99) WITHIN GROUP (ORDER BY applied - sent)) FROM side.beat "
            f"WHERE sent BETWEEN '{first}' AND (SELECT min(sent) FROM side.beat "
            f"WHERE sent > '{last}')")))

    def measure_memory(self) -> Result:
        self.publisher.execute("CREATE PUBLICATION pub FOR ALL TABLES")
        self.subscribe()
        return self.peak_memory()

    def peak_memory(self) -> Result:
        """Sample the workers' resident memory that is neither shared nor a file."""
        peak_kb = 0

        def sample_until_ready() -> bool:
            nonlocal peak_kb
            pids = self.subscriber.rows("SELECT pid FROM syncpool.workers")
            for _ in range(MEMORY_SAMPLES):
                for (pid,) in pids:
                    peak_kb = max(peak_kb, private_kb(pid))
                time.sleep(MEMORY_INTERVAL)
            return self.ready()

        deadline = time.monotonic() + self.cap
        while not sample_until_ready():
            if time.monotonic() > deadline:
                raise RuntimeError("timed out waiting for the sync")
        return Result(peak_kb / 1024)

    def measure_catch_up(self) -> Result:
        """An uncommitted local row holds up row 0 while a backlog builds behind it.

        For the pool that row is in the copy, so the backlog is its catch-up.  For core it is
        the apply worker's first change.
        """
        if self.workload.trigger:
            self.subscriber.execute(
                "CREATE FUNCTION idle() RETURNS trigger LANGUAGE plpgsql "
                "AS 'BEGIN RETURN NULL; END'",
                "CREATE TRIGGER idle AFTER INSERT ON t1 FOR EACH ROW WHEN (new.id = 0) "
                "EXECUTE FUNCTION idle()",
                "ALTER TABLE t1 ENABLE ALWAYS TRIGGER idle")
        self.publisher.execute("CREATE PUBLICATION pub FOR ALL TABLES")
        self.subscriber.execute("BEGIN", "INSERT INTO t1 (id) VALUES (0)",
                                "PREPARE TRANSACTION 'gate'")
        if self.contender == "core":
            self.subscribe("copy_data = false")
        self.publisher.execute("INSERT INTO t1 (id) VALUES (0)")
        if self.contender != "core":
            self.subscribe()
        self.require("row 0 to arrive", lambda: self.subscriber.rows(
            "SELECT FROM pg_locks WHERE locktype = 'transactionid' AND NOT granted"))

        step = self.workload.changes_per_commit // 2
        self.publisher.execute("SET synchronous_commit = off", "SET enable_seqscan = off", f"""
            DO $$ BEGIN
                FOR low IN 1 .. {self.workload.changes // 2} BY {step} LOOP
                    INSERT INTO t1 SELECT g, g, md5(g::text), now()
                    FROM generate_series(low, low + {step - 1}) g;
                    UPDATE t1 SET n = n + 1 WHERE id BETWEEN low AND low + {step - 1};
                    COMMIT;
                END LOOP;
            END $$""", "RESET synchronous_commit", "INSERT INTO t1 (id) VALUES (-1)")

        # Beside the pool, the apply worker reads the backlog too, only to discard it.  On few
        # cores that would leave the two contenders with different shares of the machine.
        if self.contender != "core":
            self.wait_for_stream()

        started = time.monotonic()
        self.subscriber.execute("ROLLBACK PREPARED 'gate'")
        return self.time_until(
            started, lambda: self.subscriber.rows("SELECT FROM t1 WHERE id = -1"))

    def measure_keyless(self) -> Result:
        self.subscriber.execute("ALTER TABLE t1 DROP CONSTRAINT t1_pkey")
        self.publisher.execute("ALTER TABLE t1 REPLICA IDENTITY FULL")
        return self.measure_apply()

    def measure_apply(self) -> Result:
        """Each change is a transaction of its own, and they are spread over the table."""
        self.publisher.execute("CREATE PUBLICATION pub FOR ALL TABLES")
        self.subscribe()
        self.require("the table", self.ready)
        self.wait_for_stream()
        pid = self.subscriber.value("SELECT pid FROM pg_stat_subscription WHERE relid IS NULL")

        before = cpu_seconds(pid)
        step = self.workload.rows // self.workload.changes
        self.publisher.execute("SET synchronous_commit = off", f"""
            DO $$ BEGIN
                FOR i IN 1 .. {self.workload.changes} LOOP
                    IF i % 5 < 3 THEN UPDATE t1 SET n = n + 1 WHERE id = i * {step};
                    ELSE DELETE FROM t1 WHERE id = i * {step}; END IF;
                    COMMIT;
                END LOOP;
            END $$""", "RESET synchronous_commit", "INSERT INTO t1 (id) VALUES (-1)")
        end = self.publisher.value("SELECT pg_current_wal_flush_lsn()")
        self.require("the changes", lambda: self.subscriber.value(
            f"SELECT bool_or(received_lsn >= '{end}') FROM pg_stat_subscription"))
        return Result(cpu_seconds(pid) - before)

    def measure_refresh(self) -> Result:
        """The statement's own time is left out: it is core's work for either contender."""
        self.publisher.execute("CREATE PUBLICATION pub FOR ALL TABLES")
        self.subscribe("copy_data = false")
        added = Workload("")
        for name in (f"added{number}" for number in range(50)):
            schema = added.create_table(name) + added.create_indexes(name)
            self.subscriber.execute(schema)
            self.publisher.execute(schema + added.fill_table(name))
        self.wait_for_stream()

        self.subscriber.execute("ALTER SUBSCRIPTION sub REFRESH PUBLICATION")
        return self.time_until(time.monotonic(), self.ready)
