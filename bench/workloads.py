"""What is measured: the tables, the conditions, the peers and the ratios aimed for."""

from __future__ import annotations

from dataclasses import dataclass, field, replace

POOL = "syncpool"
POOL_ALONE = "syncpool-1"  # the pool with a single worker


@dataclass(frozen=True)
class Workload:
    title: str
    # By peer: how many times lower the pool's figure should be, if there is a target.
    peers: dict[str, float | None] = field(default_factory=dict)
    measure: str = "sync"
    unit: str = "s"
    limit: float | None = None  # the pool's figure should be lower than this
    # Another workload, and how many times the pool's figure there is acceptable here.
    at_most: tuple[str, float] | None = None

    tables: int = 1
    rows: int = 100
    large: bool = False
    extra_indexes: bool = False
    changes: int = 0
    changes_per_commit: int = 20
    trigger: bool = False

    workers: int = 2
    round_trip_ms: int = 0
    bytes_per_second: int = 0
    busy: bool = False
    split_threshold_kb: int = 1024 * 1024

    def scaled(self, scale: float) -> Workload:
        """A smaller or larger one, for trying things out."""
        if self.large:
            return replace(self, rows=max(100, round(self.rows * scale)),
                           split_threshold_kb=max(8, round(self.split_threshold_kb * scale)))
        return replace(self, tables=max(1, round(self.tables * scale)),
                       changes=round(self.changes * scale))

    def table_names(self) -> list[str]:
        return [f"t{number}" for number in range(1, self.tables + 1)]

    def create_table(self, name: str) -> str:
        columns = ("id bigint, key uuid, n int, amount numeric, at timestamptz, note text"
                   if self.large else "id int, n bigint, note text, at timestamptz")
        return f"CREATE TABLE {name} ({columns});"

    def fill_table(self, name: str) -> str:
        values = ("g, gen_random_uuid(), random() * 1e9, round((random() * 1e6)::numeric, 2), "
                  "now() - random() * interval '1 year', md5(random()::text)"
                  if self.large else "g, g, md5(random()::text), now()")
        return f"INSERT INTO {name} SELECT {values} FROM generate_series(1, {self.rows}) g;"

    def create_indexes(self, name: str) -> str:
        columns = ["key", "n", "note"] if self.extra_indexes else []
        return f"ALTER TABLE {name} ADD PRIMARY KEY (id);" + "".join(
            f"CREATE INDEX ON {name} ({column});" for column in columns)


LARGE = Workload("", large=True, rows=3_000_000, split_threshold_kb=64 * 1024)

WORKLOADS = {
    "1k": Workload("1,000 tables", {"core": 25, "pglogical": 1.3, "pgcopydb": None}, tables=1000),
    "10k": Workload("10,000 tables", {"core": None, "pglogical": 1.3}, tables=10_000,
                    at_most=("1k", 13)),
    "latency": Workload("200 tables, 20 ms round trip",
                        {"core": 25, "pglogical": 3, "pgcopydb": None},
                        tables=200, round_trip_ms=20),
    "busy": Workload("200 tables, busy publisher", {"core": 40, "pglogical": 1},
                     tables=200, busy=True),
    "indexes": replace(LARGE, title="3,000,000 rows, four indexes", extra_indexes=True,
                       peers={"core": 4, "pglogical": None, "pgcopydb": 1.15}),
    "key": replace(LARGE, title="3,000,000 rows, key only",
                   peers={"core": 1.7, "pglogical": None, "pgcopydb": 1.2}),
    "1m": replace(LARGE, title="1,000,000 rows, four indexes", rows=1_000_000, extra_indexes=True),
    "10m": replace(LARGE, title="10,000,000 rows, four indexes", rows=10_000_000,
                   extra_indexes=True, at_most=("1m", 13)),
    "split": replace(LARGE, title="3,000,000 rows, 5 MB/s per connection, 4 workers",
                     peers={POOL_ALONE: 3}, workers=4, bytes_per_second=5_000_000),
    "lag": Workload("p99 lag of a ready table while 200 sync, busy publisher", {"core": None},
                    measure="lag", unit="ms", limit=250, tables=200, busy=True),
    "lag-large": replace(LARGE, title="p99 lag of a ready table while 3,000,000 busy rows sync",
                         peers={"core": None}, measure="lag", unit="ms", limit=1000,
                         extra_indexes=True, busy=True),
    "memory": Workload("peak private memory of a worker, 50,000 tables",
                       measure="memory", unit="MB", limit=150, tables=50_000),
    "memory-large": replace(LARGE, title="peak private memory of a worker, four indexes",
                            measure="memory", unit="MB", limit=150, extra_indexes=True),
    "catch-up": Workload("catching up on 600,000 changes (core: its apply worker)", {"core": 1},
                         measure="catch_up", rows=0, changes=600_000),
    "catch-up-short": Workload("300,000 changes, two in each transaction", {"core": 1},
                               measure="catch_up", rows=0, changes=300_000, changes_per_commit=2),
    "catch-up-trigger": Workload("600,000 changes on a table with a trigger", {"core": 1},
                                 measure="catch_up", rows=0, changes=600_000, trigger=True),
    "refresh-1": Workload("50 tables added to 1, after REFRESH returns", {"core": None},
                          measure="refresh", rows=0),
    "refresh": Workload("50 tables added to 10,000, after REFRESH returns", {"core": None},
                        measure="refresh", rows=0, tables=10_000, at_most=("refresh-1", 2)),
}
