"""The nights of a lab, in SQLite. A night is compared with each test's last verdict, whichever night gave it."""

import fcntl
import json
import os
import shutil
import sqlite3
import time
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from hil.errors import ConfigError
from hil.results.compare import Changes, compare, figures, reached_the_bench, standing
from hil.results.folder import ALLURE, LOGS
from hil.results.model import RESULTS_FILE, Attempt, Run, read_run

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


class History:
    def __init__(self, folder: Path) -> None:
        self.folder = folder.absolute()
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

    def add(self, folder: Path, run: Run | None = None) -> tuple[Changes, Trends]:
        run = run or read_run(folder)
        with self._transaction() as database:
            rows = database.execute("SELECT test, attempt FROM standing WHERE bench = ?", (run.bench,))
            before = {test: Attempt.model_validate_json(attempt) for test, attempt in rows}
            row = database.execute("SELECT identity, started FROM identities WHERE bench = ?", (run.bench,)).fetchone()
            trends = self._trends(database, run.bench)
            spread = {name: values[-SPREAD_NIGHTS:] for name, values in trends.items() if len(values) >= LEAST_NIGHTS}
            changes = compare(
                before, json.loads(row[0]) if row else {}, spread, run, f"the nights up to {row[1]}" if row else ""
            )
            self._store(database, folder, run)
            return changes, self._trends(database, run.bench)

    def prune_logs(self, days: float) -> int:
        """Remove the logs and Allure results of older runs. Their verdicts stay."""
        with self._transaction() as database:
            old = [
                name
                for (name,) in database.execute(
                    "SELECT folder FROM runs WHERE added < ?", (time.time() - days * 86400,)
                )
            ]
        folders = [path for name in old for part in (LOGS, ALLURE) if (path := self.folder / name / part).is_dir()]
        for path in folders:
            shutil.rmtree(path)
        return len({path.parent for path in folders})

    def _store(self, database: sqlite3.Connection, folder: Path, run: Run) -> None:
        now, name = standing(run), self._name(folder)
        plotted = {f"{outcome} tests": run.counts[outcome] for outcome in ("passed", "failed", "error")} | figures(run)
        packed = zlib.compress(run.model_dump_json().encode(), 1)
        database.execute(
            "INSERT OR IGNORE INTO runs VALUES (NULL, ?, ?, ?, ?, ?)",
            (run.bench, name, time.time(), json.dumps(plotted), packed),
        )
        database.execute("DELETE FROM pending WHERE folder = ?", (name,))
        if run.complete:
            known = database.execute("SELECT test FROM standing WHERE bench = ?", (run.bench,)).fetchall()
            database.executemany(
                "DELETE FROM standing WHERE bench = ? AND test = ?",
                [(run.bench, test) for (test,) in known if test not in now],
            )
        kept = {"id", "outcome", "observations"}
        verdicts = [
            (run.bench, test, attempt.model_dump_json(include=kept))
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
            for name, value in json.loads(night).items():
                trends.setdefault(name, []).append(value)
        return trends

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
            raise ConfigError(f"cannot use {self.folder / DATABASE}: {error}", remedy) from error
