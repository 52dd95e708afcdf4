"""The nights of a lab, in SQLite. A night is compared with each test's last verdict, whichever night gave it."""

import fcntl
import json
import os
import shutil
import sqlite3
import time
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from pydantic import FiniteFloat, TypeAdapter, ValidationError

from hil.errors import ConfigError, LabError
from hil.results.compare import Changes, compare, figures, reached_the_bench, standing
from hil.results.folder import LOGS
from hil.results.model import RESULTS_FILE, Attempt, Run, parse_run, read_run

DATABASE = "history.sqlite"
FORMAT = 1
TREND_NIGHTS, SPREAD_NIGHTS, LEAST_NIGHTS = 60, 30, 3
_SCHEMA = (
    "CREATE TABLE runs (id INTEGER PRIMARY KEY, bench TEXT, folder TEXT UNIQUE, added REAL,"
    " figures TEXT, results BLOB)",
    "CREATE INDEX runs_of_bench ON runs (bench, id)",
    "CREATE TABLE standing (bench TEXT, test TEXT, attempt TEXT, PRIMARY KEY (bench, test)) WITHOUT ROWID",
    "CREATE TABLE identities (bench TEXT PRIMARY KEY, identity TEXT, started TEXT)",
    "CREATE TABLE pending (folder TEXT PRIMARY KEY)",
    f"PRAGMA user_version = {FORMAT}",
)

Trends = dict[str, list[float]]


class _LastVerdict(Attempt):
    selection: str = ""
    """Of the night that gave it. A night that was asked for other tests says nothing about this one."""


_VERDICT, _IDENTITY, _FIGURES = (
    TypeAdapter(_LastVerdict),
    TypeAdapter(dict[str, str]),
    TypeAdapter(dict[str, FiniteFloat]),
)


class History:
    def __init__(self, folder: Path) -> None:
        self.folder = folder.absolute()
        self._damaged_rows: set[str] = set()
        self.folder.mkdir(parents=True, exist_ok=True)
        with self._transaction() as database:
            version = database.execute("PRAGMA user_version").fetchone()[0]
            if version > FORMAT:
                raise ConfigError(f"{self.folder / DATABASE} comes from a later release of hil", "upgrade hil")
            for statement in () if version else _SCHEMA:
                database.execute(statement)

    def expect(self, folder: Path) -> int:
        """Note a run that is about to start. While the returned descriptor is open anywhere, it counts as running."""
        folder.mkdir(parents=True, exist_ok=True)
        fcntl.flock(running := os.open(folder, os.O_RDONLY), fcntl.LOCK_EX)
        with self._transaction() as database:
            database.execute("INSERT INTO pending VALUES (?)", (self._name(folder),))
        return running

    def abandoned(self) -> Iterator[Path]:
        """The folders of runs whose nightly died before it could add them, oldest first."""
        with self._transaction() as database:
            names = [name for (name,) in database.execute("SELECT folder FROM pending ORDER BY folder")]
        for folder in (self.folder / name for name in names if (self.folder / name / RESULTS_FILE).exists()):
            descriptor = os.open(folder, os.O_RDONLY)
            try:
                fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                continue
            else:
                yield folder
            finally:
                os.close(descriptor)

    def give_up_on(self, folder: Path) -> None:
        """An abandoned run that cannot be read. Its folder stays."""
        with self._transaction() as database:
            database.execute("DELETE FROM pending WHERE folder = ?", (self._name(folder),))

    def add(self, folder: Path, run: Run | None = None) -> tuple[Changes, Trends]:
        run, self._damaged_rows = run or read_run(folder), set()
        with self._transaction() as database:
            rows = database.execute("SELECT test, attempt FROM standing WHERE bench = ?", (run.bench,))
            before = {test: last for test, text in rows if (last := self._parse(_VERDICT, text))}
            expected = {test for test, last in before.items() if last.selection == run.selection}
            row = database.execute("SELECT identity, started FROM identities WHERE bench = ?", (run.bench,)).fetchone()
            identity, against = (self._parse(_IDENTITY, row[0]), f"the nights up to {row[1]}") if row else ({}, "")
            trends = self._trends(database, run.bench)
            spread = {name: values[-SPREAD_NIGHTS:] for name, values in trends.items() if len(values) >= LEAST_NIGHTS}
            changes = compare(before, identity or {}, spread, run, against, expected)
            if self._damaged_rows:
                changes.add(
                    "notes", DATABASE, f"{len(self._damaged_rows)} damaged rows were left out of the comparison"
                )
            self._store(database, folder, run, expected)
            return changes, self._trends(database, run.bench)

    def benches(self) -> list[str]:
        with self._transaction() as database:
            return [bench for (bench,) in database.execute("SELECT DISTINCT bench FROM runs")]

    def runs(self, bench: str) -> Iterator[Run]:
        """Oldest first. A night whose row is damaged is left out."""
        with self._transaction() as database:
            rows = database.execute("SELECT results FROM runs WHERE bench = ? ORDER BY id", (bench,)).fetchall()
        for (packed,) in rows:
            with suppress(zlib.error, TypeError, ConfigError):
                yield parse_run(zlib.decompress(packed), DATABASE)

    def prune_logs(self, days: float) -> int:
        """Remove the logs of older runs. All else stays."""
        with self._transaction() as database:
            old = [
                name
                for (name,) in database.execute(
                    "SELECT folder FROM runs WHERE added < ?", (time.time() - days * 86400,)
                )
            ]
        folders = [path for name in old if (path := self.folder / name / LOGS).is_dir()]
        for path in folders:
            shutil.rmtree(path)
        return len(folders)

    def _store(self, database: sqlite3.Connection, folder: Path, run: Run, expected: set[str]) -> None:
        now, name = standing(run), self._name(folder)
        plotted = {f"{outcome} tests": run.counts[outcome] for outcome in ("passed", "failed", "error")} | figures(run)
        packed = zlib.compress(run.model_dump_json().encode(), 1)
        database.execute(
            "INSERT OR IGNORE INTO runs VALUES (NULL, ?, ?, ?, ?, ?)",
            (run.bench, name, time.time(), json.dumps(plotted), packed),
        )
        database.execute("DELETE FROM pending WHERE folder = ?", (name,))
        if run.complete:
            gone = [(run.bench, test) for test in expected - now.keys()]
            database.executemany("DELETE FROM standing WHERE bench = ? AND test = ?", gone)
        kept = {"id", "outcome", "observations", "cause"}
        verdicts = [
            (run.bench, test, json.dumps(attempt.model_dump(include=kept) | {"selection": run.selection}))
            for test, attempt in now.items()
            if attempt.outcome != "error"
        ]
        database.executemany("REPLACE INTO standing VALUES (?, ?, ?)", verdicts)
        if reached_the_bench(run):
            database.execute(
                "REPLACE INTO identities VALUES (?, ?, ?)", (run.bench, json.dumps(run.identity), run.started)
            )

    def _trends(self, database: sqlite3.Connection, bench: str) -> Trends:
        trends: Trends = {}
        rows = database.execute(
            "SELECT figures FROM runs WHERE bench = ? ORDER BY id DESC LIMIT ?", (bench, TREND_NIGHTS)
        )
        for (night,) in reversed(rows.fetchall()):
            for name, value in (self._parse(_FIGURES, night) or {}).items():
                trends.setdefault(name, []).append(value)
        return trends

    def _parse[Row](self, kind: TypeAdapter[Row], text: str) -> Row | None:
        try:
            return kind.validate_json(text)
        except ValidationError:
            self._damaged_rows.add(text)
            return None

    def _name(self, folder: Path) -> str:
        """Relative, so that the history can be moved."""
        return str(folder.absolute().relative_to(self.folder))

    @contextmanager
    def _transaction(self) -> Iterator[sqlite3.Connection]:
        try:
            database = sqlite3.connect(self.folder / DATABASE, timeout=120, isolation_level=None)
            try:
                database.execute("BEGIN IMMEDIATE")
                yield database
                database.execute("COMMIT")
            finally:
                database.close()
        except sqlite3.Error as error:
            remedy = "check the disk, or restore the file; every night's own results are also under runs/"
            # An extended code has the plain one in its lowest byte.
            is_the_disk = getattr(error, "sqlite_errorcode", 0) & 0xFF in (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR)
            raise (LabError if is_the_disk else ConfigError)(
                f"cannot use {self.folder / DATABASE}: {error}", remedy
            ) from error
