"""A run's folder: who may write to it, and what it holds. Nothing in it depends on its place."""

import contextlib
import hashlib
import json
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import filelock

from mgtl_tf.atomic import remove, write_json, write_text
from mgtl_tf.errors import UserError
from mgtl_tf.runs import config

FORMAT_VERSION = 1
# Where things are may change; fingerprints watch what they hold.
PLACES = {config.FLAGS[flag] for flag in config.FLAGS.keys() - {"label", "seed"}}


class RunFolder:
    def __init__(self, path: str | Path) -> None:
        self.path = Path(path).expanduser()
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
        if folder.read_metrics()["format_version"] > FORMAT_VERSION:
            raise UserError(f"The run in {path} comes from a newer mgtl_tf. Upgrade to open it.")
        return folder

    def read_metrics(self) -> dict[str, Any]:
        try:
            return json.loads(self.metrics.read_text())
        except ValueError as error:
            raise UserError(f"{self.metrics} is damaged: {error}") from None

    @property
    def latest_export(self) -> Path:
        numbered = [path for path in self.exports.glob("*") if path.name.isdigit()]
        if not numbered:
            raise UserError(f"There is no export in {self.exports}.")
        return max(numbered, key=lambda path: int(path.name))

    @contextlib.contextmanager
    def claim(self, fingerprints: Mapping[str, str]) -> Iterator[None]:
        """Holds the folder for this process, unless it belongs to some other run."""
        if self.path.is_file():
            raise UserError(f"--run_dir={self.path} is a file, not a folder.")
        if self._identity.exists():
            self._check_same_run(fingerprints)
        elif taken := sorted(
            filter(Path.exists, set(vars(self).values()) - {self.path, self.scratch})
        ):
            raise UserError(f"{taken[0]} is in the way. Choose another --run_dir.")
        if self.metrics.exists():
            yield
            return
        self.path.mkdir(parents=True, exist_ok=True)
        lock = filelock.FileLock(self.path / ".lock", blocking=False)
        try:
            lock.acquire()
        except filelock.Timeout:
            raise UserError(f"Another process is running in {self.path}.") from None
        try:
            remove(self.scratch)
            yield
        finally:
            remove(self.scratch)
            remove(self.path / ".lock")
            lock.release()
            if not any(self.path.iterdir()):
                self.path.rmdir()

    def begin(self, fingerprints: Mapping[str, str]) -> str:
        """Records what this run is, and returns its whole config."""
        given, text = own_settings(), config.with_defaults()
        if not self._has_work():
            write_json(
                self._identity, {"given": given, "all": own_settings(), "data": fingerprints}
            )
            write_text(self.config, text)
        return text

    def _has_work(self) -> bool:
        return self.metrics.exists() or any(self.checkpoints.glob("[!.]*"))

    def _check_same_run(self, fingerprints: Mapping[str, str]) -> None:
        if not self._has_work():
            return
        stored, now = json.loads(self._identity.read_text()), own_settings()
        before = stored["all"]
        changes = [
            f"{name} was {before.get(name, 'unset')} and is now {now.get(name, 'unset')}"
            for name in sorted(now.keys() | stored["given"].keys())
            if now.get(name) != before.get(name)
        ]
        changes += [
            f"the {role} has other contents"
            for role in sorted(fingerprints.keys() | stored["data"].keys())
            if fingerprints.get(role) != stored["data"].get(role)
        ]
        if changes:
            state = "a finished" if self.metrics.exists() else "an unfinished"
            raise UserError(
                f"{self.path} holds {state} run that differs from this one: "
                f"{'; '.join(changes[:5])}. Choose another --run_dir."
            )


def own_settings() -> dict[str, str]:
    """The bindings that make a run what it is."""
    return {name: value for name, value in config.bindings().items() if name not in PLACES}
