"""The rows of a CSV listing, under the names that the forges' JSON has."""

import csv
from collections.abc import Iterator, Sequence
from itertools import chain, islice
from typing import TextIO

from hosttune.errors import Place, Problem, Refused, listed

LONGEST_LINE = 100_000
LINES_ABOVE_HEADER = 50

_DELIMITERS = ",;\t|"
# Headings are compared by their letters alone.
_FIELDS = {
    heading: field
    for field, headings in {
        "name": "name job jobname",
        "started_at": "started startedat start starttime",
        "finished_at": "finished finishedat finish completed completedat ended end endtime",
        "status": "status result",
        "conclusion": "conclusion",
        "workflow_name": "workflow workflowname",
        "id": "id jobid databaseid",
    }.items()
    for heading in headings.split()
}
_NEEDED = {"name": "name", "started_at": "started", "finished_at": "finished", "status": "status"}


def read_table(stream: TextIO, file: str) -> list[tuple[int, dict[str, str]]]:
    """Each row with the number of its line."""
    lines = _lines(stream, file)
    top = [*islice(lines, LINES_ABOVE_HEADER + 1)]
    above, delimiter = _find_header(top, file)
    reader = csv.reader(chain(top[above:], lines), delimiter=delimiter, skipinitialspace=True)
    columns: dict[str, int] = {}
    rows: list[tuple[int, dict[str, str]]] = []
    titles = [[*map(str.strip, _cells(title, delimiter))] for title in top[:above]]
    start_column = width = last_line = 0
    try:
        for cells in reader:
            line, last_line = above + last_line + 1, reader.line_num
            if len(cells) < width and "\n" in "".join(cells):
                # An open quote has swallowed the next lines.
                raise _misfit(Place(file, line), delimiter)
            cells = [*map(str.strip, cells)]
            if len(cells) - cells.count("") < 2 or cells in titles:
                continue
            cells += [""] * (width - len(cells))
            # Exports that were joined repeat their header.
            could_be_header = not columns or not cells[start_column][:1].isdigit()
            if could_be_header and not _missing(found := _columns(cells)):
                columns, width, start_column = found, len(cells), found["started_at"]
                continue
            if not columns or any(cells[width:]):
                raise _misfit(Place(file, line), delimiter)
            rows.append((line, {field: cells[at] for field, at in columns.items()}))
    except csv.Error:
        raise _misfit(Place(file, above + last_line + 1), delimiter) from None
    return rows


def _lines(stream: TextIO, file: str) -> Iterator[str]:
    lines = iter(lambda: stream.readline(LONGEST_LINE), "")
    for number, line in enumerate(lines, start=1):
        if len(line) >= LONGEST_LINE or "\0" in line:
            what = f"not JSON or CSV: the line is binary, or over {LONGEST_LINE:,} characters long"
            raise Refused([Problem(what, "save the jobs as CSV", Place(file, number))])
        yield line.lstrip("\ufeff")


def _find_header(lines: Sequence[str], file: str) -> tuple[int, str]:
    """How many lines stand above it, and its delimiter."""
    closest = [*_NEEDED.values()]
    for above, line in enumerate(lines):
        for delimiter in _DELIMITERS:
            missing = _missing(_columns(_cells(line, delimiter)))
            if not missing:
                return above, delimiter
            closest = min(closest, missing, key=len)
    fix = "a CSV needs a header with name, started, finished and status"
    if len(closest) > 2:
        raise Refused(f"{file} is neither a forge's JSON nor a CSV of jobs", fix)
    raise Refused(f"{file} has no column for {listed(closest)}", fix)


def _cells(line: str, delimiter: str) -> list[str]:
    return next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])


def _columns(cells: Sequence[str]) -> dict[str, int]:
    headings = ["".join(filter(str.isalpha, cell.lower())) for cell in cells]
    columns: dict[str, int] = {}
    for heading, field in _FIELDS.items():
        if heading in headings:
            columns.setdefault(field, headings.index(heading))
    return columns


def _missing(columns: dict[str, int]) -> list[str]:
    fields = {"status" if field == "conclusion" else field for field in columns}
    return [heading for field, heading in _NEEDED.items() if field not in fields]


def _misfit(place: Place, delimiter: str) -> Refused:
    fix = f"put a cell that holds {delimiter!r} in double quotes, and close each quote"
    return Refused([Problem("the row does not fit the header", fix, place)])
