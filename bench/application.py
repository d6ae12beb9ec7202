"""What an application notices of the program pg_syncpool."""

from __future__ import annotations

import random
import re
import subprocess
import threading
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from itertools import pairwise
from pathlib import Path

import psycopg2

from cluster import background, conninfo, free_port
from migration import MigrationTrial
from trial import Result

MEASURES = ("pooler", "waits")
CLIENTS = 4
PER_SECOND = 200
MANUAL = Path(__file__).parent.parent / "docs" / "switchover.md"


@dataclass
class Application:
    """Clients that insert at a steady rate, and connect again after an error."""

    address: str
    tables: int
    writes: list[tuple[float, float]] = field(default_factory=list)  # when sent and acknowledged
    errors: list[str] = field(default_factory=list)
    stopping: threading.Event = field(default_factory=threading.Event)

    def client(self) -> None:
        due = time.monotonic()
        while not self.stopping.wait(CLIENTS / PER_SECOND):
            try:
                with closing(psycopg2.connect(self.address)) as session:
                    session.autocommit = True
                    while not self.stopping.wait(due - time.monotonic()):
                        sent = time.monotonic()
                        session.cursor().execute(
                            f"INSERT INTO t{random.randint(1, self.tables)} (n) VALUES (1)")
                        self.writes.append((sent, time.monotonic()))
                        due = sent + CLIENTS / PER_SECOND
            except psycopg2.Error as error:
                self.errors.append(str(error))

    def overlapping(self, since: float) -> list[tuple[float, float]]:
        return [write for write in self.writes if write[1] >= since]

    def longest_gap(self, since: float) -> float:
        moments = sorted(acknowledged for _, acknowledged in self.overlapping(since))
        return max(later - earlier for earlier, later in pairwise([since, *moments]))

    def longest_wait(self, since: float) -> float:
        return max(acknowledged - sent for sent, acknowledged in self.overlapping(since))


class ApplicationTrial(MigrationTrial):
    application: Application

    def compare(self) -> None:
        """The application ends on the source, which must have all that was acknowledged."""
        self.publisher.reconnect()
        found = sum(self.publisher.value(f"SELECT count(*) FROM {name}") - self.workload.rows
                    for name in self.workload.table_names())
        if not 0 <= found - len(self.application.writes) <= len(self.application.errors):
            raise RuntimeError(f"{len(self.application.writes)} writes left {found} rows")

    def let_it_write(self) -> None:
        enough = len(self.application.writes) + PER_SECOND // 2
        self.require("the application", lambda: len(self.application.writes) > enough)

    @contextmanager
    def application_at(self, port: int) -> Iterator[None]:
        self.application = Application(f"{conninfo(port)} user=app", self.workload.tables)
        with ThreadPoolExecutor(CLIENTS) as threads:
            clients = [threads.submit(self.application.client) for _ in range(CLIENTS)]
            try:
                self.let_it_write()
                yield
            finally:
                self.application.stopping.set()
        for client in clients:
            client.result()

    def worst(self, figures: dict[str, float]) -> Result:
        return Result(max(figures.values()), note=", ".join(
            [*(f"{name} {figure:.3f}" for name, figure in figures.items()),
             f"{len(self.application.errors)} errors"]))

    @contextmanager
    def pgbouncer(self, route: Path) -> Iterator[int]:
        """Yield its port.  But for the mode, it has the default settings."""
        port = free_port()
        users, ini = route.with_name("pgbouncer.users"), route.with_name("pgbouncer.ini")
        route.write_text(f"postgres = host=127.0.0.1 port={self.publisher.port}\n", "utf-8")
        users.write_text('"app" ""\n', "utf-8")
        ini.write_text("\n".join([
            "[databases]", f"%include {route}", "[pgbouncer]", "listen_addr = 127.0.0.1",
            f"listen_port = {port}", "unix_socket_dir =", "auth_type = trust",
            f"auth_file = {users}", "admin_users = app", "pool_mode = transaction",
            f"logfile = {ini.with_suffix('.log')}", ""]), "utf-8")
        with background(["pgbouncer", "--quiet", str(ini)], self.publisher):
            self.require("PgBouncer", lambda: subprocess.call(
                ["pg_isready", "--quiet", f"--dbname={conninfo(port)} user=app"],
                env=self.publisher.environment()) == 0)
            yield port

    def measure_pooler(self) -> Result:
        """The longest time between two acknowledged writes, with the manual's own recipe."""
        found = re.search(r"```sh\n([^`]*PAUSE[^`]*)\n```", MANUAL.read_text("utf-8"))
        assert found
        recipe = found[1].replace("shop", "postgres")
        route = self.publisher.directory / "pgbouncer.route"
        gaps = {}

        self.create_application_role()
        self.command("migrate", "--no-verify")
        with self.pgbouncer(route) as port, self.application_at(port):
            for command in "switchover", "rollback":
                started = time.monotonic()
                self.logged(["sh", "-c", recipe.replace("switchover", command)],
                            OLD=self.source, NEW=conninfo(self.subscriber.port), ROUTE=str(route),
                            BOUNCER=f"{conninfo(port, 'pgbouncer')} user=app")
                self.let_it_write()
                gaps[command] = self.application.longest_gap(started)
        return self.worst(gaps)

    def measure_waits(self) -> Result:
        """The longest statement during each command, and before the first."""
        self.create_application_role()
        with self.application_at(self.publisher.port):
            started = time.monotonic()
            self.let_it_write()
            waits = {"alone": self.application.longest_wait(started)}
            for command in "check", "migrate", "status", "verify", "finish":
                started = time.monotonic()
                self.command(command)
                self.let_it_write()
                waits[command] = self.application.longest_wait(started)
        return self.worst(waits)
