"""A run's folder: who may write to it, and what it holds. Nothing in it depends on its place."""

import contextlib
import json
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import filelock

from mgtl_tf.atomic import DRAFT, remove, write_json, write_text
from mgtl_tf.errors import UserError
from mgtl_tf.paths import as_path
from mgtl_tf.runs.identity import Identity

FORMAT_VERSION = 4
# What a run writes before it has recorded its identity.
SCRATCH_FILES = {
    f"{name}{end}" for name in ("source", "target", "validation") for end in ("", ".context")
}


class RunFolder:
    def __init__(self, path: str | Path) -> None:
        self.path = as_path(path)
        self.config = self.path / "config.gin"
        self.metrics = self.path / "metrics.json"  # written last: it marks a finished run
        self.held_out = self.path / "held_out.json"
        self.report = self.path / "report.html"
        self.tensorboard = self.path / "tensorboard"
        self.checkpoints = self.path / "checkpoints"
        self.exports = self.path / "export"
        self.selectors = self.path / "selectors"  # one export per source
        self.model = self.path / "model"
        self.scratch = self.path / ".scratch"
        self.identity = self.path / "identity.json"
        self.lock = self.path / ".lock"

    @property
    def entries(self) -> list[Path]:
        """All that a run or a comparison may write."""
        comparison = [self.path / f"comparison.{suffix}" for suffix in ("txt", "csv", "png")]
        return sorted({*vars(self).values(), *comparison} - {self.path})

    @classmethod
    def named_after(cls, prefix: str, identity: Identity) -> RunFolder:
        """The default: one folder per identity, so the same command finds its run."""
        return cls(f"runs/{prefix}-{identity.digest[:6]}")

    @classmethod
    def finished(cls, path: str | Path) -> RunFolder:
        folder = cls(path)
        if not folder.metrics.exists():
            if folder.config.exists():
                raise UserError(f"The run in {path} is unfinished. Repeat its command to resume.")
            raise UserError(f"There is no run in {path}.")
        _check_version(path, folder.read_metrics()["format_version"])
        return folder

    def read_metrics(self) -> dict[str, Any]:
        try:
            metrics = json.loads(self.metrics.read_bytes())
            int(metrics["format_version"])
        except (ValueError, KeyError, TypeError) as error:
            raise UserError(f"{self.metrics} is damaged, or is not a run's: {error!r}") from None
        return metrics

    def read_identity(self) -> dict[str, Any]:
        """Empty if the folder has none."""
        if not self.identity.exists():
            return {}
        try:
            stored = json.loads(self.identity.read_bytes())
            _check_version(self.path, stored.get("format_version", 0))
            return stored | {"data": dict(stored["data"])}
        except ValueError, KeyError, TypeError, AttributeError, IsADirectoryError:
            raise UserError(
                f"{self.identity} is damaged, or is not a run's. Choose another --run_dir."
            ) from None

    @property
    def has_work(self) -> bool:
        return self.metrics.exists() or any(self.checkpoints.glob("[!.]*"))

    def check(self, changes: Callable[[], list[str]]) -> None:
        """Refuses a folder that belongs to no run, or to one from which this one has `changes`."""
        if self.path.is_file():
            raise UserError(f"--run_dir={self.path} is a file, not a folder.")
        self._check_nothing_foreign()
        if self.has_work and (changed := changes()):
            state = "a finished" if self.metrics.exists() else "an unfinished"
            raise UserError(
                f"{self.path} holds {state} run that differs from this one: "
                f"{'; '.join(changed[:5])}. Choose another --run_dir."
            )

    @contextlib.contextmanager
    def claim(self, changes: Callable[[], list[str]]) -> Iterator[None]:
        """Holds a local folder for this process, after a `check`."""
        self.check(changes)
        if self.metrics.exists():
            yield
            return
        was_there = self.path.exists()
        self.path.mkdir(parents=True, exist_ok=True)
        try:
            with filelock.FileLock(self.lock, blocking=False):
                self._tidy()
                try:
                    yield
                finally:
                    self._tidy()
        except filelock.Timeout:
            raise UserError(f"Another process is running in {self.path}.") from None
        finally:
            # Only now, since Windows deletes no open file. An unfinished run keeps its lock file,
            # or two processes could each come to hold one.
            if self.metrics.exists() or list(self.path.iterdir()) == [self.lock]:
                self._remove_lock(was_there)

    def begin(self, identity: Identity, config: str, export: int | None = None) -> None:
        """Records what this run is, unless it has begun before. `export` is its export's number."""
        if not self.has_work:
            # Whatever an earlier run left would not belong with this one's metrics.
            stale = self.exports / str(self.read_identity().get("export") or export)
            for entry in (
                stale,
                self.selectors,
                self.model,
                self.report,
                self.tensorboard,
                self.held_out,
            ):
                remove(entry)
            stored = {name: dict(part) for name, part in identity._asdict().items()}
            write_json(self.identity, stored | {"format_version": FORMAT_VERSION, "export": export})
            write_text(self.config, config)

    def _tidy(self) -> None:
        remove(self.scratch)
        for folder in (self.path, self.checkpoints, self.exports, self.selectors):
            for draft in folder.glob(f"{DRAFT}*") if self.identity.exists() else ():
                remove(draft)

    def _remove_lock(self, keep_folder: bool) -> None:
        with contextlib.suppress(OSError, filelock.Timeout):
            with filelock.FileLock(self.lock, blocking=False):
                pass
            self.lock.unlink(missing_ok=True)
            if not keep_folder:
                self.path.rmdir()

    def _check_nothing_foreign(self) -> None:
        def is_leftover(entry: Path) -> bool:
            if entry == self.lock:
                return entry.is_file() and not entry.stat().st_size
            names = {path.name for path in entry.iterdir()} if entry.is_dir() else None
            return names is not None and (self.identity.exists() or names <= SCRATCH_FILES)

        self.read_identity()
        for entry in (entry for entry in self.entries if entry.exists()):
            may_be_ours = entry in (self.scratch, self.lock)
            if not (is_leftover(entry) if may_be_ours else self.identity.exists()):
                raise UserError(f"{entry} is in the way. Choose another --run_dir.")


def _check_version(path: str | Path, version: int) -> None:
    if version > FORMAT_VERSION:
        raise UserError(f"The run in {path} comes from a newer mgtl_tf. Upgrade to open it.")
