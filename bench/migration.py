"""Measurements of the program pg_syncpool."""

from __future__ import annotations

import re
import subprocess
import time

from cluster import conninfo
from trial import Result, Trial

MEASURES = ("migrate", "switchover")


class MigrationTrial(Trial):
    def command(self, *arguments: str) -> str:
        with open(self.subscriber.directory.with_name("pg_syncpool.log"), "a",
                  encoding="utf-8") as log:
            return subprocess.check_output(
                ["pg_syncpool", *arguments, "--source", self.source,
                 "--target", conninfo(self.subscriber.port)],
                env=self.subscriber.environment(), stderr=log, text=True)

    def measure_migrate(self) -> Result:
        """Both programs start from an empty database, and copy the schema too."""
        if self.contender == "pgcopydb":
            return self.sync_pgcopydb()
        self.subscriber.execute("DROP EXTENSION pg_syncpool", "DROP SCHEMA public CASCADE",
                                "CREATE SCHEMA public", "CHECKPOINT")
        started = time.monotonic()
        self.command("migrate", "--no-verify")
        return Result(time.monotonic() - started)

    def measure_switchover(self) -> Result:
        """The time that the program reports, with a way back, under 200 inserts a second."""
        for cluster in self.publisher, self.subscriber:
            cluster.execute("CREATE ROLE app LOGIN IN ROLE pg_write_all_data")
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

        self.publisher.reconnect()
        stopped = re.search(r"stopped for ([\d.]+) s", output)
        assert stopped
        return Result(float(stopped[1]))
