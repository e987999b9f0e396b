"""The SQLite file: its format, and opening it without harming what is not ours."""

import contextlib
import sqlite3
from collections.abc import Iterator
from os import PathLike
from pathlib import Path
from typing import Any, Self, TypeAlias

from crimecheck.core.errors import CrimecheckError, describe_exception
from crimecheck.core.outputs import require_replaceable

StorePath: TypeAlias = str | PathLike[str]

FORMAT = 1
_APPLICATION = b"crck"
_LOCK_SECONDS = 120  # to wait for another writer
_SYNCHRONOUS = "FULL"  # a commit waits for the disk, and so survives a power cut
# Where SQLite's header keeps these.
_HEADER_SIZE, _MAGIC, _USER_VERSION, _APPLICATION_ID = 100, slice(16), slice(60, 64), slice(68, 72)
# Checking a file means reading all of it. A large one is spared if it is as this process left it.
_CHECKED_EVERY_TIME = 1_000_000
_last_sound: list[int] = []

# Released formats are frozen: a change here needs a new FORMAT, and a reader for the old one.
_TABLES = {
    "sessions": """(id INTEGER PRIMARY KEY, started TEXT NOT NULL, finished TEXT,
        selection TEXT, folder TEXT NOT NULL, git_commit TEXT, python TEXT NOT NULL,
        platform TEXT NOT NULL, packages TEXT NOT NULL)""",
    "runs": """(id INTEGER PRIMARY KEY, session INTEGER NOT NULL, name TEXT NOT NULL, target TEXT,
        solver TEXT, knobs TEXT NOT NULL, seed TEXT NOT NULL, level REAL NOT NULL,
        replicates INTEGER NOT NULL, holdout INTEGER NOT NULL, twin_of INTEGER,
        options TEXT NOT NULL, fingerprint TEXT NOT NULL, parameters TEXT NOT NULL, verdict TEXT,
        waiver TEXT, audit TEXT NOT NULL, notes TEXT NOT NULL, state TEXT NOT NULL,
        saved INTEGER NOT NULL, checksum TEXT)""",
    "visits": """(id INTEGER PRIMARY KEY, session INTEGER NOT NULL, name TEXT NOT NULL,
        run INTEGER, holdout INTEGER NOT NULL, error TEXT)""",
    "estimates": """(run INTEGER, replicate INTEGER, parameter INTEGER, truth REAL, estimate REAL,
        se REAL, lower REAL, upper REAL, covered REAL, width REAL, checksum INTEGER NOT NULL,
        PRIMARY KEY (run, replicate, parameter)) WITHOUT ROWID""",
    "failures": """(run INTEGER, replicate INTEGER, kind TEXT NOT NULL, message TEXT NOT NULL,
        checksum INTEGER NOT NULL, PRIMARY KEY (run, replicate)) WITHOUT ROWID""",
    "fields": """(run INTEGER, parameter TEXT, layout TEXT NOT NULL, arrays BLOB NOT NULL,
        checksum INTEGER NOT NULL, PRIMARY KEY (run, parameter))""",
    "scores": """(run INTEGER, parameter TEXT, score TEXT, position INTEGER NOT NULL, value REAL,
        PRIMARY KEY (run, parameter, score)) WITHOUT ROWID""",
    "ingredients": """(run INTEGER, kind TEXT, name TEXT, digest TEXT NOT NULL,
        portable TEXT NOT NULL, PRIMARY KEY (run, kind, name)) WITHOUT ROWID""",
    "files": """(run INTEGER, path TEXT, digest TEXT NOT NULL, left_as TEXT,
        PRIMARY KEY (run, path)) WITHOUT ROWID""",
    "pins": "(label TEXT, run INTEGER, session INTEGER, PRIMARY KEY (label, run)) WITHOUT ROWID",
}
# Added when a store is opened for a new run. A reader passes over a table that it does not know,
# so these need no new format, and every release still opens the file.
_OPTIONAL_TABLES = {
    "extras": """(run INTEGER, first INTEGER, layout TEXT NOT NULL, arrays BLOB NOT NULL,
        checksum INTEGER NOT NULL, PRIMARY KEY (run, first))""",
}


class StoreError(CrimecheckError):
    """The file's fault, and no scenario's."""


def storable(text: str) -> str:
    """SQLite takes only valid Unicode, which file names and messages need not be."""
    return text.encode(errors="backslashreplace").decode()


class Store:
    """An open store, as a context manager. It is created only if `create` is set.

    The journal is SQLite's default one: between writes all is in the one file, which can be copied,
    and it needs no memory shared between the writers.
    """

    def __init__(self, path: StorePath, *, create: bool = False) -> None:
        if not isinstance(path, str | PathLike):
            raise StoreError(f"A store is the path of a file, such as runs.db; got {path!r}.")
        self.path = Path(path).expanduser()
        self._check_header(create)
        with self._explained():
            # By its path: SQLite refuses the URI of a file on a Windows share.
            self._connection = sqlite3.connect(
                self.path.absolute(), timeout=_LOCK_SECONDS, isolation_level=None
            )
        try:
            self._check_contents(create)
        except BaseException:
            self._connection.close()
            raise

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error: object, *_: object) -> None:
        self._connection.close()
        if error is None:
            _last_sound[:] = self._stamp()

    def _stamp(self) -> list[int]:
        """What changes whenever a large file does. It is empty for a small one."""
        try:
            status = self.path.stat()
        except OSError:
            return []
        if status.st_size <= _CHECKED_EVERY_TIME:
            return []
        return [status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns]

    def has_table(self, name: str) -> bool:
        """Whether an optional table is there."""
        return bool(self.execute("SELECT 1 FROM sqlite_master WHERE name = ?", name).fetchone())

    def execute(self, statement: str, *values: Any) -> sqlite3.Cursor:
        cleaned = [storable(value) if isinstance(value, str) else value for value in values]
        return self._connection.execute(statement, cleaned)

    def insert(self, table: str, **row: Any) -> int:
        """Add a row, and give its number."""
        statement = f"INSERT INTO {table} ({', '.join(row)}) VALUES ({', '.join('?' * len(row))})"
        return self.execute(statement, *row.values()).lastrowid or 0

    def insert_many(self, table: str, width: int, rows: Any) -> None:
        self._connection.executemany(f"INSERT INTO {table} VALUES ({', '.join('?' * width)})", rows)

    def select(self, statement: str, *values: Any) -> list[dict[str, Any]]:
        """The rows of a query, each by its columns' names."""
        cursor = self.execute(statement, *values)
        names = [column[0] for column in cursor.description]
        return [dict(zip(names, row, strict=True)) for row in cursor]

    @contextlib.contextmanager
    def transaction(self, *, write: bool = False) -> Iterator[None]:
        """All or nothing, and no other writer's work is seen half done. They may nest."""
        if self._connection.in_transaction:
            yield
            return
        with self._explained(), self._connection:
            self._connection.execute("BEGIN IMMEDIATE" if write else "BEGIN")
            yield

    @contextlib.contextmanager
    def decoding(self) -> Iterator[None]:
        """A transaction in which a value of the wrong kind counts as damage."""
        try:
            with self.transaction():
                yield
        except (ValueError, TypeError, KeyError, IndexError, AttributeError) as error:
            raise self.damaged(describe_exception(error)) from None

    def damaged(self, cause: str) -> StoreError:
        return StoreError(
            f"The store {self.path} is damaged ({cause}). It was left as it is: restore a copy, or "
            "store in a new file."
        )

    def _check_header(self, create: bool) -> None:
        """Refuse a file that is no store, or that a later release made."""
        # From the bytes, since SQLite may write to another program's database just by opening it.
        try:
            with self.path.open("rb") as file:
                header = file.read(_HEADER_SIZE)
        except OSError as error:
            if create and isinstance(error, FileNotFoundError) and self.path.parent.is_dir():
                return
            raise StoreError(f"Cannot open the store {self.path}: {error.strerror}.") from None
        if create and not header:
            require_replaceable(self.path)  # an empty file may yet be source code
        if header and (
            header[_MAGIC] != b"SQLite format 3\0" or header[_APPLICATION_ID] != _APPLICATION
        ):
            raise StoreError(
                f"{self.path} is not a crimecheck store, or its start is damaged. It was left as "
                "it is. Name a file that `crimecheck run --store` made, or a new one."
            )
        if (version := int.from_bytes(header[_USER_VERSION])) > FORMAT:
            raise StoreError(
                f"{self.path} has format {version}, which is newer than this release reads "
                f"({FORMAT}). It was left as it is. Upgrade crimecheck."
            )

    def _check_contents(self, create: bool) -> None:
        """Check the tables, and for a new run add those that are missing."""
        new = create and not self.path.stat().st_size
        with self._explained():
            self.execute("PRAGMA trusted_schema = OFF")
            # Empty tables need not wait for the disk. The next commit flushes them with its own.
            self.execute(f"PRAGMA synchronous = {'OFF' if new else _SYNCHRONOUS}")
            self._check_tables(create, new)
            self.execute(f"PRAGMA synchronous = {_SYNCHRONOUS}")
            for name, columns in _OPTIONAL_TABLES.items():
                if create and not self.has_table(name):
                    self.execute(f"CREATE TABLE IF NOT EXISTS {name} {columns}")

    def _check_tables(self, create: bool, new: bool) -> None:
        """Make the tables of a new store. In an old one, any change to them is damage."""
        with self.transaction(write=new):
            found = dict(self.execute("SELECT name, sql FROM sqlite_master").fetchall())
            if not found and not create:
                raise StoreError(f"{self.path} is empty: it is not a crimecheck store.")
            if not found:
                self.execute(f"PRAGMA application_id = {int.from_bytes(_APPLICATION)}")
                self.execute(f"PRAGMA user_version = {FORMAT}")
                for name, columns in (_TABLES | _OPTIONAL_TABLES).items():
                    self.execute(f"CREATE TABLE {name} {columns}")
                return
            optional = {name: text for name, text in _OPTIONAL_TABLES.items() if name in found}
            for name, columns in (_TABLES | optional).items():
                if str(found.get(name)).split() != f"CREATE TABLE {name} {columns}".split():
                    raise self.damaged(f"its table {name} is missing or altered")
            if self.execute("SELECT 1 FROM sqlite_master WHERE type = 'trigger'").fetchone():
                raise self.damaged("a trigger has been added to it")
            if _last_sound and _last_sound == self._stamp():
                return
            if (report := self.execute("PRAGMA quick_check(1)").fetchone()[0]) != "ok":
                raise self.damaged(report.splitlines()[-1])

    @contextlib.contextmanager
    def _explained(self) -> Iterator[None]:
        """Turn SQLite's errors into advice. Any that has no known cause is damage."""
        try:
            yield
        except (sqlite3.Error, UnicodeDecodeError) as error:
            code = getattr(error, "sqlite_errorcode", sqlite3.SQLITE_CORRUPT) & 0xFF
            advice = {
                sqlite3.SQLITE_FULL: "Free some space",
                sqlite3.SQLITE_IOERR: "Check the disk's free space and your quota",
                sqlite3.SQLITE_BUSY: "Close the program that holds it",
                sqlite3.SQLITE_READONLY: "Make the file and its folder writable",
                sqlite3.SQLITE_CANTOPEN: "Make the file and its folder writable",
            }.get(code)
            if advice is None:
                raise self.damaged(str(error)) from None
            raise StoreError(
                f"Cannot use the store {self.path}: {error}. All that was saved is safe. {advice}, "
                "then run the same command again to go on."
            ) from None
