"""The week of samples in SQLite. As a program, it stores the samples that it gets on stdin.

The daemon leaves this to a child, which can hang on a disk and delay nothing, and which keeps
SQLite out of the daemon's memory. It imports no more than it must, since it starts every minute.
"""

import marshal
import os
import sqlite3
import sys
from collections.abc import Mapping, Sequence

FORMAT = 1
WEEK_SECONDS, SAMPLE_SECONDS = 7 * 86400, 30
MOST_BYTES = 48_000_000  # A write comes on top, and the file stays under 50 MB.
TRIM_SECONDS = 3600  # are dropped at a time, so that most writes touch few pages
BUSY_SECONDS = 20
SALVAGE_SAMPLES = 8  # are copied at a time, and lost together

# Times are in milliseconds, sizes in KiB, and NULL is a reading that the host did not give.
# `covered` is the sum of all `seconds` so far. It ages the samples, however the clock is set.
# The keys need their type, or a join would use no index.
_LOAD = "used, waited, memory_waited, disk_waited, memory, read, written, kills"
SCHEMA = f"""
BEGIN;
CREATE TABLE samples (
    sample INTEGER PRIMARY KEY, time, seconds, covered, used, khz, watts, celsius
);
CREATE TABLE lanes (
    sample INTEGER, lane, {_LOAD}, busy, ceiling_hits, ceiling_ooms, ceiling, disks, cpus, cores,
    khz, cap_khz, lent, recalls, recall_waited, PRIMARY KEY (sample, lane)
) WITHOUT ROWID;
CREATE TABLE tenants (
    tenant INTEGER PRIMARY KEY, name, kind, lane, cgroup, last_sample, UNIQUE (name, kind, lane)
);
CREATE TABLE uses (
    sample INTEGER, tenant INTEGER, {_LOAD}, throttled, cpus, quota, gpus,
    PRIMARY KEY (sample, tenant)
) WITHOUT ROWID;
CREATE TABLE gpus (
    sample INTEGER, number, name, percent, watts, limit_watts, khz, celsius, error,
    PRIMARY KEY (sample, number)
) WITHOUT ROWID;
PRAGMA user_version = {FORMAT};
COMMIT;
"""
_BY_SAMPLE = ("samples", "lanes", "uses", "gpus")

Row = Mapping[str, object]
Sample = tuple[Row, Sequence[Row], Sequence[tuple[Row, Row]], Sequence[Row]]


class LaterFormat(Exception):
    pass


def is_damage(error: Exception) -> bool:
    """A full, locked or read-only disk is an OperationalError, and so is a table that is gone."""
    return not isinstance(error, sqlite3.OperationalError) or str(error).startswith(
        ("no such", "table ", "unsupported file format", "Could not decode")
    )


def connect(path: str) -> sqlite3.Connection:
    database = sqlite3.connect(path, BUSY_SECONDS)
    database.execute("PRAGMA temp_store = MEMORY")  # The daemon's sandbox has no /tmp to write to.
    return database


def format_of(database: sqlite3.Connection) -> int:
    """0 for a file that is still empty."""
    (number,) = database.execute("PRAGMA user_version").fetchone()
    if number > FORMAT:
        raise LaterFormat(f"it has format {number}, from a later release of hosttune")
    return int(number)


def salvage(damaged: sqlite3.Connection, fresh: sqlite3.Connection) -> None:
    """Copies every sample that can still be read whole."""

    def rows(query: str, *values: int) -> list[tuple[object, ...]] | None:
        try:
            return damaged.execute(query, values).fetchall()
        except (sqlite3.Error, UnicodeError):
            return None

    def copy(table: str, found: list[tuple[object, ...]] | None) -> None:
        for row in found or ():
            fresh.execute(f"INSERT OR IGNORE INTO {table} VALUES ({_marks(row)})", row)

    def numbers(table: str, key: str) -> range:
        """Whichever end can be read."""
        ends = (rows(f"SELECT {end}({key}) FROM {table}") for end in ("min", "max"))
        known = [end[0][0] for end in ends if end and isinstance(end[0][0], int)]
        reach = WEEK_SECONDS // 10
        if len(known) == 2 and known[1] - known[0] < 10 * reach:
            return range(known[0], known[1] + 1, SALVAGE_SAMPLES)
        return range(known[0] - reach, known[0] + reach, SALVAGE_SAMPLES) if known else range(0)

    with fresh:
        for first in numbers("tenants", "tenant"):
            some = f"tenant >= {first} AND tenant < {first + SALVAGE_SAMPLES}"
            copy("tenants", rows(f"SELECT * FROM tenants WHERE {some}"))
        for first in numbers("samples", "sample"):
            some = f"sample >= {first} AND sample < {first + SALVAGE_SAMPLES}"
            parts = {table: rows(f"SELECT * FROM {table} WHERE {some}") for table in _BY_SAMPLE}
            for table, found in parts.items() if None not in parts.values() else ():
                copy(table, found)
        # Or a later tenant would get the number of a lost one, and its past with it.
        fresh.execute("DELETE FROM uses WHERE tenant NOT IN (SELECT tenant FROM tenants)")


def store(path: str, samples: Sequence[Sample]) -> str:
    """Returns what the log should be told, if anything."""
    try:
        _append(path, samples)
        return ""
    except (sqlite3.Error, UnicodeError) as error:
        if not is_damage(error):
            raise
        _replace_damaged(path)
        _append(path, samples)
        return f"{path} was damaged ({error}), and is made anew from what could still be read"


def _open(path: str) -> sqlite3.Connection:
    # Only root may read it, and SQLite gives its journal the same mode.
    os.close(os.open(path, os.O_RDWR | os.O_CREAT, 0o600))
    database = connect(path)
    if not format_of(database):
        database.executescript(SCHEMA)
    return database


def _replace_damaged(path: str) -> None:
    draft = f"{path}.new"
    for leftover in filter(os.path.lexists, (f"{draft}-journal", draft)):
        os.unlink(leftover)
    fresh, damaged = _open(draft), sqlite3.connect(path, BUSY_SECONDS)
    try:
        salvage(damaged, fresh)
    except sqlite3.ProgrammingError:  # Its rows have another shape, so it is not hosttune's.
        pass
    except sqlite3.OperationalError as error:
        if not is_damage(error):
            raise
    finally:
        fresh.close()
        damaged.close()
    if os.path.lexists(f"{path}-journal"):  # It would be played back into the new file.
        os.unlink(f"{path}-journal")
    os.replace(draft, path)


def _append(path: str, samples: Sequence[Sample]) -> None:
    database = _open(path)
    try:
        with database:
            for sample in samples:
                _insert_sample(database, sample)
            _trim(database)
    finally:
        database.close()


def _insert_sample(database: sqlite3.Connection, sample: Sample) -> None:
    host, lanes, tenants, gpus = sample
    latest = "SELECT covered FROM samples ORDER BY sample DESC LIMIT 1"
    (covered,) = database.execute(f"SELECT ifnull(({latest}), 0) + :seconds", host).fetchone()
    number = _insert(database, "samples", {**host, "covered": round(covered)})
    for table, rows in (("lanes", lanes), ("gpus", gpus)):
        for row in rows:
            _insert(database, table, {**row, "sample": number})
    for tenant, use in tenants:
        same = "name = :name AND kind = :kind AND lane = :lane"
        known = database.execute(f"SELECT tenant, cgroup FROM tenants WHERE {same}", tenant)
        key, cgroup = known.fetchone() or (None, "")
        row = {**tenant, "tenant": key, "cgroup": tenant["cgroup"] or cgroup, "last_sample": number}
        key = _insert(database, "tenants", row)
        _insert(database, "uses", {**use, "sample": number, "tenant": key})


def _insert(database: sqlite3.Connection, table: str, row: Row) -> int | None:
    query = f"INSERT OR REPLACE INTO {table} ({', '.join(row)}) VALUES ({_marks([*row])})"
    return database.execute(query, [*row.values()]).lastrowid


def _marks(values: Sequence[object]) -> str:
    return ", ".join("?" * len(values))


def _trim(database: sqlite3.Connection) -> None:
    """SQLite reuses the pages that this frees."""

    def one(query: str, *values: float) -> int:
        return int(database.execute(query, values).fetchone()[0])

    def covered(sample: int) -> int:
        return one(
            "SELECT ifnull(CAST(covered AS INTEGER), 0) FROM samples WHERE sample = ?", sample
        )

    newest = one("SELECT max(sample) FROM samples")
    while (oldest := one("SELECT min(sample) FROM samples")) < newest:
        size = (one("PRAGMA page_count") - one("PRAGMA freelist_count")) * one("PRAGMA page_size")
        # Damage can make `covered` anything, so the number of samples must agree.
        age = min(covered(newest) - covered(oldest), (newest - oldest) * SAMPLE_SECONDS)
        if age < WEEK_SECONDS + TRIM_SECONDS and size <= MOST_BYTES:
            return
        first = min(newest, oldest + TRIM_SECONDS // SAMPLE_SECONDS)
        for table in _BY_SAMPLE:
            database.execute(f"DELETE FROM {table} WHERE sample < ?", [first])
        database.execute("DELETE FROM tenants WHERE last_sample < ?", [first])


def main() -> None:
    try:
        print(store(sys.argv[1], marshal.loads(sys.stdin.buffer.read())), end="")
    except OSError as error:
        sys.exit(error.strerror)
    except (sqlite3.Error, LaterFormat) as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main()
