"""What is asked of the week's file about one window. SQLite adds up the tenants, being quicker."""

import sqlite3
import time
from collections.abc import Iterator, Mapping, Sequence
from heapq import nlargest
from operator import itemgetter
from typing import Any

from hosttune.advice.measure import rows
from hosttune.advice.measure.model import Interval, Load, Owner
from hosttune.cpuset import CpuSet
from hosttune.errors import Incomplete
from hosttune.machine.live.week_reader import NONE_YET

Columns = Mapping[str, Sequence[Any]]

PART_SAMPLES = 500  # are added up at a time, since sorting a week of rows at once is slower
MOST_KILLS = 500  # samples with a kill

# Once the clock has been set back, two samples can have the same time. Both count.
_IN_WINDOW = "time > :since AND time - seconds < :until"
_LANES = (
    "sample, used, waited, memory_waited, disk_waited, memory, read, written, kills, busy, khz, "
    "cap_khz, lent, recalls, recall_waited, ceiling_hits"
)
_CARDS = "sample, name, percent, watts, limit_watts, khz, celsius, error"
_FIGURES = ("kills", "disk_waited", "memory_waited", "written", "read", "memory", "waited", "used")
_PART_SUMS = f"""
SELECT tenant, sum(uses.used) AS used, sum(waited) AS waited, sum(throttled) AS throttled,
    group_concat(CAST(uses.used / seconds AS INTEGER)) AS rates,
    sum(memory_waited) AS memory_waited, max(memory_waited / seconds) AS worst_memory,
    sum(disk_waited) AS disk_waited, max(disk_waited / seconds) AS worst_disk,
    max(memory) AS memory, total(memory) AS total_memory, count(memory) AS memory_readings,
    sum(read) AS read, sum(written) AS written, sum(kills) AS kills,
    max(cpus) AS cpus, max(quota) AS quota, max(gpus) AS gpus
FROM samples CROSS JOIN uses USING (sample)
WHERE sample BETWEEN :first AND :last AND {_IN_WINDOW} GROUP BY tenant
"""
_TENANT_SUMS = """
SELECT tenant, name, kind, lane, cgroup, sum(used) AS used, sum(waited) AS waited,
    sum(throttled) AS throttled, group_concat(rates) AS rates,
    sum(memory_waited) AS memory_waited, max(worst_memory) AS worst_memory,
    sum(disk_waited) AS disk_waited, max(worst_disk) AS worst_disk,
    max(memory) AS memory, sum(total_memory) / sum(memory_readings) AS mean_memory,
    sum(read) AS read, sum(written) AS written, sum(kills) AS kills,
    max(cpus) AS cpus, max(quota) AS quota, max(gpus) AS gpus
FROM parts JOIN tenants USING (tenant) GROUP BY tenant
"""


class Queries:
    def __init__(self, database: sqlite3.Connection, since: float, until: float) -> None:
        self.database, self.window = database, {"since": since, "until": until}
        names = "sample, time, seconds, used, khz, watts, celsius"
        found = database.execute(f"SELECT {names} FROM samples WHERE {_IN_WINDOW}", self.window)
        self.host = _columns(names, sorted(found))
        if not self.host:
            raise Incomplete(f"there are no samples of that time{self._extent()}", NONE_YET)

    def _extent(self) -> str:
        ends = self.database.execute(
            "SELECT min(time - seconds), max(time) FROM samples"
        ).fetchone()
        first, last = (time.strftime("%F %R", time.localtime(end)) for end in ends)
        return f"; the first is of {first} and the last of {last}" if ends[0] else ""

    def lanes(self) -> dict[str, Columns]:
        return self._by("lane", "lanes", _LANES)

    def cards(self) -> dict[int, Columns]:
        return self._by("number", "gpus", _CARDS)

    def _by(self, key: str, table: str, names: str) -> dict[Any, Columns]:
        """In step with the host's columns, with None for a sample that lacks the row."""
        chosen = f"SELECT sample FROM samples WHERE {_IN_WINDOW}"
        keys = f"SELECT DISTINCT {key} FROM {table} WHERE sample IN ({chosen})"
        own = ", ".join(f"own.{name}" for name in names.split(", "))
        query = (
            f"SELECT {own} FROM samples LEFT JOIN {table} AS own "
            f"ON own.sample = samples.sample AND own.{key} = :key "
            f"WHERE {_IN_WINDOW} ORDER BY samples.sample"
        )
        return {
            name: _columns(names, [*self.database.execute(query, {**self.window, "key": name})])
            for (name,) in sorted(self.database.execute(keys, self.window))
        }

    def places(self, lane: str, columns: Columns) -> list[tuple[CpuSet, int]]:
        """Its CPUs and the number of its cores, in its first sample and in its last."""
        samples = [sample for sample in columns["sample"] if sample is not None]
        query = "SELECT cpus, cores FROM lanes WHERE sample = ? AND lane = ?"
        ends = (self.database.execute(query, (samples[n], lane)).fetchone() for n in (0, -1))
        return [(CpuSet.parse_or_empty(cpus or ""), cores or 0) for cpus, cores in ends]

    def tenant_sums(self, most: int) -> tuple[dict[Owner, Mapping[str, Any]], int]:
        """Of the leaders of each lane by each figure, and the number of all the tenants."""
        self._add_up_parts()
        cursor = self.database.execute(_TENANT_SUMS)
        names, by_lane = [column[0] for column in cursor.description], dict[str, list[Any]]()
        lane = names.index("lane")
        for row in cursor:  # A week of CI has thousands, so only the leaders become objects.
            by_lane.setdefault(row[lane], []).append(row)
        leaders = {
            row[0]: dict(zip(names, row, strict=True))
            for own in by_lane.values()
            for figure in map(itemgetter, map(names.index, _FIGURES))
            for row in nlargest(most, filter(figure, own), key=figure)
        }
        return {_owner(row): row for row in leaders.values()}, sum(map(len, by_lane.values()))

    def _add_up_parts(self) -> None:
        """Into a table in memory."""
        samples = self.host["sample"]
        parts = (samples[n : n + PART_SAMPLES] for n in range(0, len(samples), PART_SAMPLES))
        first, *rest = ({**self.window, "first": part[0], "last": part[-1]} for part in parts)
        self.database.execute(f"CREATE TEMP TABLE parts AS {_PART_SUMS}", first)
        self.database.executemany(f"INSERT INTO parts {_PART_SUMS}", rest)

    def intervals(self, indices: Sequence[int]) -> list[Interval]:
        return [*map(self._interval, indices)]

    def _interval(self, index: int) -> Interval:
        sample = [self.host["sample"][index]]
        lanes = self._rows("SELECT * FROM lanes WHERE sample = ?", sample)
        uses = self._rows("SELECT * FROM uses JOIN tenants USING (tenant) WHERE sample = ?", sample)
        by_lane: dict[str | None, Load] = {row["lane"] or None: rows.to_load(row) for row in lanes}
        by_owner = {_owner(row): rows.to_load(row) for row in uses}
        return Interval(self.host["time"][index], self.host["seconds"][index], by_lane, by_owner)

    def kills(self, lanes: Mapping[str, Columns]) -> Iterator[tuple[float, Owner, int]]:
        indices = {n for lane in lanes.values() for n, kills in enumerate(lane["kills"]) if kills}
        query = "SELECT * FROM uses JOIN tenants USING (tenant) WHERE sample = ? AND kills"
        for index in sorted(indices)[:MOST_KILLS]:
            for row in self._rows(query, [self.host["sample"][index]]):
                yield self.host["time"][index], _owner(row), row["kills"]

    def _rows(self, query: str, values: Any) -> Iterator[dict[str, Any]]:
        cursor = self.database.execute(query, values)
        names = [column[0] for column in cursor.description]
        return (dict(zip(names, row, strict=True)) for row in cursor)


def _columns(names: str, found: Sequence[Sequence[Any]]) -> Columns:
    return dict(zip(names.split(", "), zip(*found, strict=True), strict=True)) if found else {}


def _owner(row: Mapping[str, Any]) -> Owner:
    return Owner(row["name"], row["kind"], row["lane"] or None)
