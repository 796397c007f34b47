"""A run's folder: who may write to it, and what it holds. Nothing in it depends on its place."""

import contextlib
import hashlib
import json
from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import filelock

from mgtl_tf.atomic import DRAFT, remove, write_json, write_text
from mgtl_tf.errors import UserError
from mgtl_tf.paths import local_path
from mgtl_tf.runs import config

FORMAT_VERSION = 2
# Where things are may change; fingerprints watch what they hold.
PLACES = {config.FLAGS[flag] for flag in config.FLAGS.keys() - {"label", "seed"}}
SCRATCH_FILES = {"source", "target"}


@dataclass(frozen=True)
class Identity:
    """What a run is. The same command finds its run by this."""

    given: dict[str, str]  # bindings
    all: dict[str, str]  # those, and the defaults
    data: dict[str, str]  # fingerprints, by role
    format_version: int = 1
    export: int | None = None  # its number


class RunFolder:
    def __init__(self, path: str | Path) -> None:
        self.path = local_path(path)
        self.config = self.path / "config.gin"
        self.metrics = self.path / "metrics.json"  # written last: it marks a finished run
        self.report = self.path / "report.html"
        self.tensorboard = self.path / "tensorboard"
        self.checkpoints = self.path / "checkpoints"
        self.exports = self.path / "export"
        self.selectors = self.path / "selectors"  # one export per source
        self.model = self.path / "model"
        self.scratch = self.path / ".scratch"
        self._identity = self.path / "identity.json"
        self._lock = self.path / ".lock"

    @property
    def entries(self) -> list[Path]:
        """All that a run or a comparison may write."""
        comparison = [self.path / f"comparison.{suffix}" for suffix in ("txt", "csv", "png")]
        return sorted({*vars(self).values(), *comparison} - {self.path})

    @classmethod
    def named_after(cls, prefix: str, fingerprints: Mapping[str, str]) -> "RunFolder":
        """The default: one folder per settings and data, so the same command finds its run."""
        digest = hashlib.sha256(json.dumps([own_settings(), fingerprints]).encode()).hexdigest()
        return cls(f"runs/{prefix}-{digest[:6]}")

    @classmethod
    def finished(cls, path: str | Path) -> "RunFolder":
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

    def identity(self) -> Identity:
        """An empty one if the folder has none."""
        if not self._identity.exists():
            return Identity({}, {}, {}, FORMAT_VERSION)
        try:
            stored = json.loads(self._identity.read_bytes())
            _check_version(self.path, stored.get("format_version", 1))
            return Identity(
                **stored | {part: dict(stored[part]) for part in ("given", "all", "data")}
            )
        except (ValueError, KeyError, TypeError, AttributeError, IsADirectoryError):
            raise UserError(
                f"{self._identity} is damaged, or is not a run's. Choose another --run_dir."
            ) from None

    @property
    def export(self) -> Path:
        """The run's own, even if later ones have been copied beside it for a server."""
        numbered = sorted(int(path.name) for path in self.exports.glob("*") if path.name.isdigit())
        if not numbered:
            raise UserError(f"There is no export in {self.exports}.")
        own = self.read_metrics().get("export")
        return self.exports / str(own if own in numbered else numbered[-1])

    @property
    def has_work(self) -> bool:
        return self.metrics.exists() or any(self.checkpoints.glob("[!.]*"))

    @contextlib.contextmanager
    def claim(self, fingerprints: Mapping[str, str]) -> Iterator[None]:
        """Holds the folder for this process, unless it belongs to some other run, or to none."""
        if self.path.is_file():
            raise UserError(f"--run_dir={self.path} is a file, not a folder.")
        self._check_nothing_foreign()
        if self.has_work:
            self._check_same_run(fingerprints)
        if self.metrics.exists():
            yield
            return
        was_there = self.path.exists()
        self.path.mkdir(parents=True, exist_ok=True)
        try:
            with filelock.FileLock(self._lock, blocking=False):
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
            if self.metrics.exists() or list(self.path.iterdir()) == [self._lock]:
                self._remove_lock(was_there)

    def begin(self, fingerprints: Mapping[str, str], export: int | None = None) -> str:
        """Records what this run is, and returns its whole config."""
        given, text = own_settings(), config.with_defaults()
        if not self.has_work:
            # Whatever an earlier run left would not belong with this one's metrics.
            stale = self.exports / str(self.identity().export or export)
            for entry in (stale, self.selectors, self.model, self.report, self.tensorboard):
                remove(entry)
            identity = Identity(given, own_settings(), dict(fingerprints), FORMAT_VERSION, export)
            write_json(self._identity, asdict(identity))
            write_text(self.config, text)
        return text

    def _tidy(self) -> None:
        remove(self.scratch)
        for folder in (self.path, self.checkpoints, self.exports, self.selectors):
            for draft in folder.glob(f"{DRAFT}*") if self._identity.exists() else ():
                remove(draft)

    def _remove_lock(self, keep_folder: bool) -> None:
        with contextlib.suppress(OSError, filelock.Timeout):
            with filelock.FileLock(self._lock, blocking=False):
                pass
            self._lock.unlink(missing_ok=True)
            if not keep_folder:
                self.path.rmdir()

    def _check_nothing_foreign(self) -> None:
        def is_leftover(entry: Path) -> bool:
            if entry == self._lock:
                return entry.is_file() and not entry.stat().st_size
            return entry.is_dir() and {path.name for path in entry.iterdir()} <= SCRATCH_FILES

        self.identity()
        for entry in filter(Path.exists, self.entries):
            may_be_ours = entry in (self.scratch, self._lock)
            if not (is_leftover(entry) if may_be_ours else self._identity.exists()):
                raise UserError(f"{entry} is in the way. Choose another --run_dir.")

    def _check_same_run(self, fingerprints: Mapping[str, str]) -> None:
        stored, now = self.identity(), own_settings()
        before = stored.all
        changes = [
            f"{name} was {before.get(name, 'unset')} and is now {now.get(name, 'unset')}"
            for name in sorted(now.keys() | stored.given.keys())
            if now.get(name) != before.get(name)
        ]
        changes += [
            f"the {role} has other contents"
            for role in sorted(fingerprints.keys() | stored.data.keys())
            if fingerprints.get(role) != stored.data.get(role)
        ]
        if changes:
            state = "a finished" if self.metrics.exists() else "an unfinished"
            raise UserError(
                f"{self.path} holds {state} run that differs from this one: "
                f"{'; '.join(changes[:5])}. Choose another --run_dir."
            )


def _check_version(path: str | Path, version: int) -> None:
    if version > FORMAT_VERSION:
        raise UserError(f"The run in {path} comes from a newer mgtl_tf. Upgrade to open it.")


def own_settings() -> dict[str, str]:
    """The bindings that make a run what it is."""
    return {name: value for name, value in config.bindings().items() if name not in PLACES}
