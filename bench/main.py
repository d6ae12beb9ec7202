"""Time the pool against its peers.  "make bench" provides the servers and runs this.

Each workload is loaded once.  Every run then starts from fresh copies of those two
clusters, on loopback with fsync on, and ends by comparing their contents.
"""

from __future__ import annotations

import argparse
import shutil
import signal
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import application
import comparison
import report
import rounds
from cluster import Cluster, conninfo, relay
from migration import MEASURES, MigrationTrial
from trial import Result, Trial
from workloads import (BARE, ONE_SNAPSHOT, POOL, POOL_SIZES, RELEASE, RESYNC, STREAM, SYNC,
                       WORKLOADS, Workload)

POOLS = (POOL, *POOL_SIZES, ONE_SNAPSHOT, RELEASE, SYNC, RESYNC)
CONTENDERS = (*POOLS, "core", STREAM, BARE, "pglogical", "pgcopydb")

# Only core is expected to reach a cap; for the others this ends a run that hangs.
LONG_CAP = 3600


def load_cluster(workload: Workload, cluster: Cluster, filled: bool) -> None:
    cluster.initialize(workload.locale)
    if not filled and workload.copies_schema:
        return
    with cluster.running("-c fsync=off -c autovacuum=off -c wal_level=minimal -c max_wal_senders=0 "
                         "-c maintenance_work_mem=1GB", stop_mode="fast"):
        if workload.shape.prelude:
            cluster.execute(workload.shape.prelude)
        for table, name in (*((table, table.title) for table in workload.beside),
                            *((workload, name) for name in workload.table_names())):
            rows = table.fill_table(name) if filled else ""
            cluster.execute(table.create_table(name) + rows + table.create_indexes(name))
        if filled and workload.extras:
            for number in range(1, workload.extras.count + 1):
                cluster.execute(workload.extras.create.format(
                    n=number, group=number // 20, member=number % 20))
        if filled:
            cluster.execute("VACUUM (FREEZE, ANALYZE)")


def load(workload: Workload, bindir: Path, directory: Path) -> list[Cluster]:
    """A publisher with the rows and a subscriber with at most empty tables, both stopped."""
    directory.mkdir(parents=True)
    pair = [Cluster(bindir, directory / role) for role in ("publisher", "subscriber")]
    with ThreadPoolExecutor() as threads:
        list(threads.map(load_cluster, [workload] * 2, pair, (True, False)))
    return pair


def configure(workload: Workload, contender: str, publisher: Cluster, subscriber: Cluster) -> None:
    workers = POOL_SIZES.get(contender, workload.workers)
    subscriber.configure(f"max_sync_workers_per_subscription = {workers}")
    if workload.extras:
        for cluster in publisher, subscriber:
            cluster.configure("max_locks_per_transaction = 64")  # the default
    if contender in POOLS:
        subscriber.configure("shared_preload_libraries = 'pg_syncpool'")
        if contender == ONE_SNAPSHOT:
            subscriber.configure("syncpool.max_snapshot_age = -1")
        if workload.measure == "catch_up":
            # Only a table that counts as large waits for the gate without a time limit.
            subscriber.configure("syncpool.split_threshold = 0\n"
                                 "syncpool.defer_indexes_threshold = -1")
    elif contender == "pglogical":
        for cluster in publisher, subscriber:
            cluster.configure("shared_preload_libraries = 'pglogical'")
        if publisher.has_setting("output_plugin_libraries"):
            publisher.configure("output_plugin_libraries = 'pglogical_output'")


def run_once(workload: Workload, contender: str, loaded: list[Cluster],
             options: argparse.Namespace) -> Result:
    publisher, subscriber = (
        cluster.copy(options.directory / cluster.directory.name) for cluster in loaded)
    configure(workload, contender, publisher, subscriber)
    subscriber.configure(options.settings.replace(";", "\n"))
    with (publisher.running(), subscriber.running(),
          relay(options.relay, publisher, workload.round_trip_ms, workload.bytes_per_second,
                counting=workload.measure == "commands") as port):
        if contender in POOLS and not workload.copies_schema:
            subscriber.execute("CREATE EXTENSION pg_syncpool")
        cap = options.cap if contender == "core" else LONG_CAP
        trial = MigrationTrial if workload.measure in MEASURES else Trial
        if workload.measure in comparison.MEASURES:
            trial = comparison.ComparisonTrial
        if workload.measure in application.MEASURES:
            trial = application.ApplicationTrial
        if workload.measure in rounds.MEASURES:
            trial = rounds.RoundsTrial
        result = trial(workload, contender, publisher, subscriber, conninfo(port), cap).run()
    for cluster in publisher, subscriber:
        shutil.rmtree(cluster.directory)
    return result


def run_workload(name: str, options: argparse.Namespace) -> dict[str, Result]:
    """The median run of each contender.  They take turns, so that noise hits all alike."""
    workload = WORKLOADS[name].scaled(options.scale)
    runs: dict[str, list[Result]] = {
        contender: [] for contender in (POOL, *workload.peers)
        if contender == POOL or contender in options.peers}
    loaded: dict[Path, list[Cluster]] = {}

    for _ in range(options.runs):
        for contender, results in runs.items():
            if results and results[0].done is not None:
                continue  # one run to the cap says all that more would
            if results and contender != POOL and results[0].value > options.once_over:
                continue
            # Debian packages pglogical for its own server only.
            bindir = {"pglogical": options.peer_bindir,
                      RELEASE: options.release_bindir}.get(contender, options.bindir)
            if bindir not in loaded:
                loaded[bindir] = load(workload, bindir,
                                      options.directory / "loaded" / str(len(loaded)))
            results.append(run_once(workload, contender, loaded[bindir], options))
            print(f"{name}, {contender}: {report.figure(workload, results[-1])}", file=sys.stderr)

    shutil.rmtree(options.directory / "loaded")
    return {contender: sorted(results, key=lambda result: result.value)[len(results) // 2]
            for contender, results in runs.items()}


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in "--bindir", "--peer-bindir", "--release-bindir", "--relay", "--directory":
        parser.add_argument(name, type=Path, required=True)
    parser.add_argument("--workloads", nargs="*", choices=WORKLOADS)
    parser.add_argument("--peers", nargs="*", choices=CONTENDERS, default=CONTENDERS)
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--cap", type=float, default=120)
    parser.add_argument("--once-over", type=float, default=float("inf"))
    parser.add_argument("--scale", type=float, default=1)
    parser.add_argument("--settings", default="")
    options = parser.parse_args()
    if options.runs < 1 or options.cap <= 0 or options.scale <= 0:
        parser.error("the runs, the cap and the scale must be positive")
    return options


def main() -> None:
    options = parse_options()
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # stop the servers then, too

    results: report.Results = {}
    try:
        for name in options.workloads or WORKLOADS:
            results[name] = run_workload(name, options)
    finally:
        if options.scale != 1:
            print(f"\nSizes are {options.scale:g} times those named.")
        print(f"\n{report.table(results)}\n")
    (options.directory / "chart.svg").write_text(report.chart(results), encoding="utf-8")


if __name__ == "__main__":
    main()
