"""What is measured: the tables, the conditions, the peers and the ratios aimed for."""

from __future__ import annotations

from dataclasses import dataclass, field, replace

POOL = "syncpool"
# The pool with another number of workers than the workload's.
POOL_SIZES = {"syncpool-1": 1, "syncpool-2": 2}
# The publisher's binary COPY, thrown away: the limit for one connection.
STREAM = "stream"


@dataclass(frozen=True)
class Shape:
    """A table's columns, their values for row g, and its indexes beside the key."""

    columns: str
    values: str
    indexes: tuple[str, ...] = ()
    prelude: str = ""  # run once in each database
    hashed: str = "t"  # a record whose hash is the same on any server


SMALL = Shape("id int, n bigint, note text, at timestamptz", "g, g, md5(random()::text), now()")
KEY_ONLY = Shape("id bigint, key uuid, n int, amount numeric, at timestamptz, note text",
                 "g, md5(random()::text)::uuid, random() * 1e9, (random() * 1e8)::int * 0.01, "
                 "now() - random() * interval '1 year', md5(random()::text)")
INDEXED = replace(KEY_ONLY, indexes=("INDEX ON {} (key)", "INDEX ON {} (n)", "INDEX ON {} (note)"))
MEDIUM = Shape("id bigint, n int, kind kind, note text, at timestamptz",
               "g, random() * 1e6, ('{new,paid,sent,void}'::kind[])[1 + floor(random() * 4)], "
               "md5(random()::text) || '@example.org', now() - random() * interval '1 year'",
               ("INDEX ON {} (n)", "UNIQUE INDEX ON {} (note)", "INDEX ON {} (kind, at)"),
               prelude="CREATE TYPE kind AS ENUM ('new', 'paid', 'sent', 'void')",
               hashed="ROW(id, n, kind::text, note, at)")
# Each value is 1 to 20 kB, and compresses to about half.
WIDE = Shape("id bigint, document jsonb, body text",
             "g, (SELECT jsonb_object_agg('field_' || i, 'the value is ' || md5((g + i)::text)) "
             "FROM generate_series(1, 16 + g * 37 % 320) i), "
             "(SELECT string_agg('another line of text, ' || md5((g * i)::text), ' ') "
             "FROM generate_series(1, 19 + g * 53 % 345) i)")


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
    shape: Shape = SMALL
    partitions: int = 0
    large: bool = False  # it is the rows that are scaled, not the tables
    changes: int = 0
    changes_per_commit: int = 20
    trigger: bool = False

    workers: int = 2
    round_trip_ms: int = 0
    bytes_per_second: int = 0
    busy: bool = False

    def scaled(self, scale: float) -> Workload:
        """A smaller or larger one, for trying things out."""
        if self.large:
            return replace(self, rows=max(100, round(self.rows * scale)),
                           partitions=round(self.partitions * scale))
        return replace(self, tables=max(1, round(self.tables * scale)),
                       changes=round(self.changes * scale))

    def table_names(self) -> list[str]:
        return [f"t{number}" for number in range(1, self.tables + 1)]

    def create_table(self, name: str) -> str:
        if not self.partitions:
            return f"CREATE TABLE {name} ({self.shape.columns});"
        step = -(-self.rows // self.partitions)
        return f"CREATE TABLE {name} ({self.shape.columns}) PARTITION BY RANGE (id);" + "".join(
            f"CREATE TABLE {name}_{low} PARTITION OF {name} "
            f"FOR VALUES FROM ({low}) TO ({low + step});" for low in range(1, self.rows + 1, step))

    def fill_table(self, name: str) -> str:
        return (f"INSERT INTO {name} SELECT {self.shape.values} "
                f"FROM generate_series(1, {self.rows}) g;")

    def create_indexes(self, name: str) -> str:
        return f"ALTER TABLE {name} ADD PRIMARY KEY (id);" + "".join(
            f"CREATE {index.format(name)};" for index in self.shape.indexes)


LARGE = Workload("", large=True, rows=3_000_000, shape=KEY_ONLY)
AHEAD_OF_ALL: dict[str, float | None] = {"core": 1, "pglogical": 1, "pgcopydb": 1}

WORKLOADS = {
    "1k": Workload("1,000 tables", {"core": 25, "pglogical": 2, "pgcopydb": None}, tables=1000),
    "10k": Workload("10,000 tables", {"core": None, "pglogical": 1.3}, tables=10_000,
                    at_most=("1k", 13)),
    "latency": Workload("200 tables, 20 ms round trip",
                        {"core": 25, "pglogical": 3, "pgcopydb": None},
                        tables=200, round_trip_ms=20),
    "busy": Workload("200 tables, busy publisher", {"core": 40, "pglogical": 1},
                     tables=200, busy=True),
    "medium": Workload("100 tables of 30,000 rows, four indexes",
                       {"core": 2.5, "pglogical": None, "pgcopydb": 1.7},
                       tables=100, rows=30_000, shape=MEDIUM),
    "indexes": replace(LARGE, title="3,000,000 rows, four indexes", shape=INDEXED,
                       peers={"core": 6, "pglogical": None, "pgcopydb": 2, STREAM: None}),
    "key": replace(LARGE, title="3,000,000 rows, key only",
                   peers={"core": 3.3, "pglogical": None, "pgcopydb": 2.7, STREAM: None}),
    "wide": replace(LARGE, title="10,000 rows of jsonb and text, 1 to 20 kB each", rows=10_000,
                    shape=WIDE, peers=AHEAD_OF_ALL),
    "partitions": replace(LARGE, title="3,000 partitions, 300,000 rows, two indexes",
                          rows=300_000, partitions=3000, peers=AHEAD_OF_ALL,
                          shape=replace(SMALL, indexes=("INDEX ON {} (note)",))),
    "1m": replace(LARGE, title="1,000,000 rows, four indexes", rows=1_000_000, shape=INDEXED),
    "10m": replace(LARGE, title="10,000,000 rows, four indexes", rows=10_000_000, shape=INDEXED,
                   at_most=("1m", 13)),
    "split": replace(LARGE, title="1,000,000 rows, 5 MB/s per connection, 4 workers",
                     rows=1_000_000, peers={"syncpool-1": 3, "syncpool-2": None}, workers=4,
                     bytes_per_second=5_000_000),
    "lag": Workload("p99 lag of a ready table while 200 sync, busy publisher", {"core": None},
                    measure="lag", unit="ms", limit=250, tables=200, busy=True),
    "lag-large": replace(LARGE, title="p99 lag of a ready table while 3,000,000 busy rows sync",
                         peers={"core": None}, measure="lag", unit="ms", limit=1000,
                         shape=INDEXED, busy=True),
    "memory": Workload("peak private memory of a worker, 50,000 tables",
                       measure="memory", unit="MB", limit=150, tables=50_000),
    "memory-large": replace(LARGE, title="peak private memory of a worker, four indexes",
                            measure="memory", unit="MB", limit=150, shape=INDEXED),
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
