"""Opens the week of samples for questions."""

import sqlite3
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from typing import TypeVar

from hosttune.errors import Incomplete, NeedsRoot
from hosttune.machine.live import week_child
from hosttune.machine.ports import WEEK_PATH

NONE_YET = (
    "hosttune-daemon.service writes them once a minute, unless the config has "
    "`remember_usage: false`; `hosttune install` starts it"
)

Answer = TypeVar("Answer")


class WeekReader:
    def __init__(self, path: str = WEEK_PATH) -> None:
        self.path = path
        self.damage = ""  # set once an answer has had to do without a part of the file

    def ask(self, question: Callable[[sqlite3.Connection], Answer]) -> Answer:
        self._require_readable()
        try:
            # Not read-only, since SQLite may have to take back a write that was cut short.
            with closing(week_child.connect(self.path)) as database:
                try:
                    if not week_child.format_of(database):
                        raise Incomplete(f"{self.path} has no samples yet", NONE_YET)
                    database.execute("BEGIN")  # so that no write comes between two queries
                    return question(database)
                except sqlite3.Error as error:
                    if not week_child.is_damage(error):
                        raise
                    self.damage = f"{self.path} is damaged ({error}); what is lost shows as a gap"
                with closing(week_child.connect(":memory:")) as rest:
                    rest.executescript(week_child.SCHEMA)
                    week_child.salvage(database, rest)
                    with suppress(Incomplete):
                        return question(rest)
                    raise Incomplete(
                        self.damage, "the daemon mends the file when it meets the damage"
                    )
        except (sqlite3.Error, week_child.LaterFormat) as error:
            raise Incomplete(f"{self.path} cannot be read: {error}") from None

    @contextmanager
    def doubting_values(self) -> Iterator[None]:
        """Around all that uses an answer. SQLite has no checksums, so damage can alter a value."""
        try:
            yield
        except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError) as error:
            what = f"{self.path} holds a value that hosttune did not write ({error})"
            raise Incomplete(what, "choose another window, or delete the file") from None

    def _require_readable(self) -> None:
        try:
            open(self.path, "rb").close()
        except FileNotFoundError:
            raise Incomplete(
                f"there are no samples: {self.path} does not exist", NONE_YET
            ) from None
        except PermissionError:
            raise NeedsRoot("only root can read the week's samples", "run this with sudo") from None
        except OSError as error:
            raise Incomplete(f"{self.path} cannot be read: {error.strerror}") from None
