"""Throwaway clusters, and the processes that run beside them."""

from __future__ import annotations

import os
import shutil
import socket
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

import psycopg2

SETTINGS = """
listen_addresses = '127.0.0.1'
unix_socket_directories = ''
fsync = on
shared_buffers = 1GB
max_wal_size = 8GB
wal_level = logical
max_locks_per_transaction = 1024
max_prepared_transactions = 1
"""


def wait_until(condition: Callable[[], object], seconds: float) -> bool:
    """Poll at a hundredth of the time spent, so that looking costs and blurs little."""
    started = time.monotonic()
    while not condition():
        elapsed = time.monotonic() - started
        if elapsed > seconds:
            return False
        time.sleep(max(0.005, elapsed / 100))
    return True


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return int(probe.getsockname()[1])


def conninfo(port: int, database: str = "postgres") -> str:
    return f"host=127.0.0.1 port={port} dbname={database} user=postgres"


class Cluster:
    """A data directory and, while it runs, one session on it."""

    def __init__(self, bindir: Path, directory: Path) -> None:
        self.bindir = bindir
        self.directory = directory
        self.log = directory.with_suffix(".log")
        self.relay_counter = directory.with_suffix(".relayed")
        self.port = 0
        self._session: Any = None

    def environment(self) -> dict[str, str]:
        return {**os.environ, "PATH": f"{self.bindir}:{os.environ['PATH']}"}

    def _run(self, *command: str | Path) -> str:
        return subprocess.check_output(command, env=self.environment(), text=True)

    def initialize(self, locale: str) -> None:
        self._run("initdb", "-N", "-A", "trust", "-U", "postgres", "-E", "UTF8",
                  f"--locale={locale}", self.directory)
        self.configure(SETTINGS)

    def configure(self, lines: str) -> None:
        with open(self.directory / "postgresql.conf", "a", encoding="utf-8") as conf:
            print(lines, file=conf)

    def relayed(self) -> int:
        """The bytes that have passed the relay in front of it."""
        return int.from_bytes(self.relay_counter.read_bytes(), sys.byteorder)

    def has_setting(self, name: str) -> bool:
        return f"\n{name}\t" in self._run("postgres", "--describe-config")

    def copy(self, directory: Path) -> Cluster:
        shutil.rmtree(directory, ignore_errors=True)
        self._run("cp", "-a", self.directory, directory)
        self._run("sync", "--file-system", directory)
        return Cluster(self.bindir, directory)

    @contextmanager
    def running(self, options: str = "", stop_mode: str = "immediate") -> Iterator[None]:
        self.port = free_port()
        try:
            self._run("pg_ctl", "-D", self.directory, "-l", self.log,
                      "-o", f"-p {self.port} {options}", "start")
            with closing(self.connect()) as self._session:
                yield
        finally:
            if (self.directory / "postmaster.pid").exists():
                self._run("pg_ctl", "-D", self.directory, "-m", stop_mode, "-t", "600", "stop")

    def restart(self, stop_mode: str) -> None:
        self._run("pg_ctl", "-D", self.directory, "-l", self.log, "-m", stop_mode, "restart")
        self.reconnect()

    def reconnect(self) -> None:
        """After something has ended the session."""
        self._session = self.connect()

    def connect(self) -> Any:
        session = psycopg2.connect(conninfo(self.port))
        session.autocommit = True
        return session

    def rows(self, sql: str) -> list[tuple[Any, ...]]:
        with self._session.cursor() as cursor:
            cursor.execute(sql)
            return list(cursor) if cursor.description is not None else []

    def execute(self, *statements: str) -> None:
        for statement in statements:
            self.rows(statement)

    def value(self, sql: str) -> Any:
        return self.rows(sql)[0][0]


@contextmanager
def background(command: list[str], cluster: Cluster) -> Iterator[subprocess.Popen[str]]:
    """Run a program for the length of the block; it is an error if it ends sooner."""
    with subprocess.Popen(command, env=cluster.environment(), stdout=subprocess.PIPE,
                          text=True) as process:
        try:
            yield process
            if process.poll() is not None:
                raise RuntimeError(f"{command[0]} ended early")
        finally:
            process.terminate()


@contextmanager
def pgbench(cluster: Cluster, name: str, script: str, *options: str) -> Iterator[None]:
    file = cluster.directory / f"{name}.sql"
    file.write_text(script, encoding="utf-8")
    with background(["pgbench", "--no-vacuum", "--time=86400", f"--file={file}", *options,
                     f"{conninfo(cluster.port)} application_name={name}"], cluster):
        yield


@contextmanager
def relay(program: Path, cluster: Cluster, round_trip_ms: int, bytes_per_second: int,
          counting: bool) -> Iterator[int]:
    """Yield the port on which to reach the cluster over such a link."""
    if not (round_trip_ms or bytes_per_second or counting):
        yield cluster.port
        return
    cluster.relay_counter.write_bytes(bytes(8))
    with background([str(program), str(cluster.port), str(round_trip_ms), str(bytes_per_second),
                     str(cluster.relay_counter)], cluster) as process:
        assert process.stdout
        yield int(process.stdout.readline())
