"""Measurements of the program pg_syncpool."""

from __future__ import annotations

import os
import re
import subprocess
import time
from collections.abc import Callable

from cluster import conninfo
from trial import Result, Trial

MEASURES = ("migrate", "commands", "stop", "switchover", "proof")


def stop_in(output: str) -> float:
    stopped = re.search(r"stopped for ([\d.]+) s", output)
    assert stopped
    return float(stopped[1])


class MigrationTrial(Trial):
    def logged(self, command: list[str], **variables: str) -> str:
        with open(self.subscriber.directory.with_name("pg_syncpool.log"), "a",
                  encoding="utf-8") as log:
            return subprocess.check_output(command, stderr=log, text=True,
                                           env={**self.subscriber.environment(), **variables})

    def command_line(self, *arguments: str) -> list[str]:
        return ["pg_syncpool", *arguments, "--source", self.source,
                "--target", conninfo(self.subscriber.port)]

    def command(self, *arguments: str) -> str:
        return self.logged(self.command_line(*arguments))

    def compare(self) -> None:
        for cluster in self.publisher, self.subscriber:
            cluster.reconnect()
        super().compare()
        if extras := self.workload.extras:
            if self.publisher.rows(extras.digest) != self.subscriber.rows(extras.digest):
                raise RuntimeError(f"the servers differ in: {extras.digest}")

    def create_application_role(self) -> None:
        for cluster in self.publisher, self.subscriber:
            cluster.execute("CREATE ROLE app LOGIN IN ROLE pg_write_all_data")

    def measure_migrate(self) -> Result:
        """Both programs start from an empty database, and copy the schema too."""
        if self.contender == "pgcopydb":
            return self.sync_pgcopydb()
        started = time.monotonic()
        self.command("migrate", "--no-verify")
        return Result(time.monotonic() - started)

    def measure_commands(self) -> Result:
        """A move there and back, with the bytes to and from the source during each command.

        The CPU time is that of the program, pg_dump and pg_restore.
        """
        total = 0.0
        notes = []
        cpu = -sum(os.times()[2:4])
        for line in ("check", "migrate --no-verify", "status", "verify", "switchover --reverse",
                     "rollback", "finish"):
            started, sent = time.monotonic(), self.publisher.relayed()
            output = self.command(*line.split())
            seconds = time.monotonic() - started
            total += seconds
            notes.append(f"{line.split()[0]} {seconds:.2f} s and "
                         f"{(self.publisher.relayed() - sent) / 1e6:.1f} MB")
            if line.startswith(("switchover", "rollback")):
                notes.append(f"writes stopped {stop_in(output):.2f} s")
        cpu += sum(os.times()[2:4])
        return Result(total, note=", ".join([*notes, f"client CPU {cpu:.2f} s"]))

    def measure_stop(self) -> Result:
        """The time that the program reports, with a way back, when nothing writes."""
        self.command("migrate", "--no-verify")
        return Result(stop_in(self.command("switchover", "--reverse")))

    def measure_proof(self) -> Result:
        """What --verify=all adds to a dry run, with the time of syncpool.verify() as a note."""
        def timed(action: Callable[..., object], *arguments: str) -> float:
            started = time.monotonic()
            action(*arguments)
            return time.monotonic() - started

        # This leaves neither hint bits to set nor statistics to gather for what is timed.
        self.command("migrate", "--no-schema", "--name=sub")
        self.command("switchover", "--dry-run", "--name=sub")
        without, with_all = (timed(self.command, "switchover", "--dry-run", "--name=sub", level)
                             for level in ("--verify=none", "--verify=all"))
        function = timed(self.subscriber.rows, "SELECT count(*) FROM syncpool.verify('sub')")
        return Result(with_all - without,
                      note=f"syncpool.verify() {function:.2f}, the rest of the run {without:.2f}")

    def measure_switchover(self) -> Result:
        """The time that the program reports, with a way back, under 200 inserts a second."""
        self.create_application_role()
        self.command("migrate", "--no-schema", "--no-verify")

        script = self.publisher.directory / "application.sql"
        script.write_text(f"\\set table random(1, {self.workload.tables})\n"
                          "INSERT INTO t:table (n) VALUES (1);", encoding="utf-8")
        with subprocess.Popen(["pgbench", "--no-vacuum", "--time=86400", "--rate=200", "--client=4",
                               f"--file={script}", f"{conninfo(self.publisher.port)} user=app"],
                              env=self.publisher.environment(), stdout=subprocess.DEVNULL,
                              stderr=subprocess.DEVNULL) as application:
            try:
                self.require("the application", lambda: self.publisher.value(
                    "SELECT count(*) = 4 FROM pg_stat_activity "
                    "WHERE usename = 'app' AND query LIKE 'INSERT%'"))
                output = self.command("switchover", "--reverse")
            finally:
                application.terminate()
        return Result(stop_in(output))
