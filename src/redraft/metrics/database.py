"""A SQLite database that runs a model's queries: read-only, and within limits of time and size."""

import sqlite3
import time
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

from redraft.core.errors import InputError

SUFFIXES = (".sqlite", ".sqlite3", ".db", ".sql")
MOST_BYTES = 50_000_000
MOST_BYTES_IN_A_VALUE = 1_000_000
# What Python needs to hold a value, beside its text.
VALUE_OVERHEAD = 50
STEPS_BETWEEN_CLOCK_READS = 1000


class QueryError(Exception):
    """A query that gave no result. The message says why."""


class Result(NamedTuple):
    rows: list[tuple[Any, ...]]
    tables: frozenset[str]


class Database:
    def __init__(self, connection: sqlite3.Connection, seconds: float) -> None:
        self._connection, self._seconds = connection, seconds

    def run(self, query: str, parameters: Sequence[Any] = ()) -> Result:
        """Return the query's rows, and the tables that it read."""
        tables: set[str] = set()
        actions: list[int] = []

        def authorize(action: int, table: str | None, *_: str | None) -> int:
            # The first action is the statement's own. Later ones may be a virtual table's, which prepares pragmas and
            # writes when it opens. The connection is `query_only`, so no write can run.
            actions.append(action)
            if action == sqlite3.SQLITE_READ and table:
                tables.add(table.lower())
            return sqlite3.SQLITE_OK if actions[0] == sqlite3.SQLITE_SELECT else sqlite3.SQLITE_DENY

        # This thread's CPU time, so that a busy machine fails no query.
        deadline = time.thread_time() + self._seconds
        self._connection.set_authorizer(authorize)
        self._connection.set_progress_handler(lambda: time.thread_time() > deadline, STEPS_BETWEEN_CLOCK_READS)
        try:
            with closing(self._connection.execute(query, parameters)) as cursor:
                if cursor.description is None:
                    raise QueryError("there is no query")
                rows = _fetch(cursor)
        except (sqlite3.Error, ValueError) as error:
            if actions and actions[0] != sqlite3.SQLITE_SELECT:
                raise QueryError("only a SELECT may run") from None
            if time.thread_time() > deadline:
                raise QueryError(f"it ran for over {self._seconds:g} s") from None
            raise QueryError(str(error).rstrip(".")) from None
        finally:
            self._connection.set_authorizer(None)
            self._connection.set_progress_handler(None, 0)
        return Result(rows, frozenset(table for table in self.columns if table.lower() in tables))

    @cached_property
    def columns(self) -> dict[str, list[str]]:
        """The columns of each table and view that can be read."""
        listed = "SELECT name FROM sqlite_master WHERE type IN ('table', 'view') AND name NOT GLOB 'sqlite_*'"
        tables = self._connection.execute(listed).fetchall()
        return {table: columns for (table,) in tables if (columns := self.columns_of(table))}

    def columns_of(self, table: str) -> list[str]:
        """Return the columns of a table, a view or a function such as `json_each`, generated ones included."""
        try:
            return [name for (name,) in self._connection.execute("SELECT name FROM pragma_table_xinfo(?)", [table])]
        except sqlite3.OperationalError:  # A view of a dropped table, or a virtual table whose module is missing.
            return []

    def holders(self, column: str) -> list[str]:
        """The tables that have a column of this name."""
        return [table for table, names in self.columns.items() if column.lower() in map(str.lower, names)]

    def foreign_keys(self, child: str, parent: str) -> list[tuple[str, str]]:
        """The child's column and the parent's, of each declared key. Of a key of several columns, the first."""
        keys = (
            'SELECT "from", "to" FROM pragma_foreign_key_list(?) '
            'WHERE "table" = ? COLLATE NOCASE AND "to" NOT NULL AND seq = 0 ORDER BY id DESC'
        )
        return self._connection.execute(keys, [child, parent]).fetchall()


@contextmanager
def open_database(path: Path, seconds: float) -> Iterator[Database]:
    """A SQLite file, or a `.sql` script that builds one in memory."""
    is_script = path.suffix == ".sql"
    address = ":memory:" if is_script else f"{path.resolve().as_uri()}?mode=ro"
    try:
        # Without a cache of statements, each one is authorized each time.
        with closing(sqlite3.connect(address, uri=True, cached_statements=0)) as connection:
            connection.setlimit(sqlite3.SQLITE_LIMIT_ATTACHED, 0)
            connection.text_factory = lambda stored: stored.decode(errors="replace")
            if is_script:
                connection.executescript(path.read_text("utf-8-sig"))
            connection.execute("SELECT count(*) FROM sqlite_master")
            connection.execute("PRAGMA query_only = ON")
            connection.setlimit(sqlite3.SQLITE_LIMIT_LENGTH, MOST_BYTES_IN_A_VALUE)
            yield Database(connection, seconds)
    except (sqlite3.Error, OSError, UnicodeDecodeError) as error:
        raise InputError(f"{path} can't be read as a SQLite database: {error}.") from None


def database_in(folder: Path, name: str) -> Path:
    """`NAME.sqlite` and the like, or `NAME/NAME.sqlite` as Spider has it."""
    if Path(name).name != name or name == "..":
        raise InputError(f"{name!r} is a path. A row names its database by the name of a file in {folder}.")
    for path in (place / f"{name}{suffix}" for place in (folder, folder / name) for suffix in SUFFIXES):
        if path.is_file():
            return path
    raise InputError(f"{folder} has no database {name!r}. Put {name}.sqlite there, or set the option `databases`.")


def quoted(name: str) -> str:
    """Backticks, because SQLite reads an unknown name in double quotes as a string."""
    return "`" + name.replace("`", "``") + "`"


def _fetch(cursor: sqlite3.Cursor) -> list[tuple[Any, ...]]:
    rows, size = [], 0
    for row in cursor:
        size += sum(VALUE_OVERHEAD + (len(value) if isinstance(value, str | bytes) else 0) for value in row)
        if size > MOST_BYTES:
            raise QueryError(f"its result is over {MOST_BYTES // 1_000_000} MB")
        rows.append(row)
    return rows
