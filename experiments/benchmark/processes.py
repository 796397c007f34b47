"""Runs a command in a fresh process, and measures it."""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

OURS = ("TF_ENABLE_ONEDNN_OPTS",)  # what importing mgtl_tf has set, which a peer must not inherit


class Finished(NamedTuple):
    output: str
    seconds: float
    peak_mb: int  # resident; never less than this process's own, which Linux passes on

    @property
    def figures(self) -> dict[str, Any]:
        return json.loads(self.output.splitlines()[-1])


def run(*arguments: Any, python: Any = sys.executable, env: Mapping[str, str] = {}) -> Finished:
    command, started = [str(part) for part in (python, *arguments)], time.perf_counter()
    stock = {name: value for name, value in os.environ.items() if name not in OURS}
    with tempfile.TemporaryFile("w+") as output, tempfile.TemporaryFile("w+") as errors:
        process = subprocess.Popen(command, stdout=output, stderr=errors, env={**stock, **env})
        _, status, usage = os.wait4(process.pid, 0)
        process.returncode, seconds = status, time.perf_counter() - started
        output.seek(0)
        errors.seek(0)
        if status:
            raise RuntimeError(f"{' '.join(command)} failed:\n{errors.read()[-3000:]}")
        return Finished(output.read(), seconds, usage.ru_maxrss // 1024)


def own_python(folder: Path, packages: Sequence[str]) -> Path:
    """For a peer whose libraries clash with ours."""
    python, installed = folder / "bin/python", folder / "installed"
    if not installed.exists():
        run("-m", "venv", folder)
        run("-m", "pip", "install", *packages, python=python)
        installed.touch()
    return python


def mgtl(*arguments: Any, env: Mapping[str, str] = {}, **flags: Any) -> Finished:
    given = (f"--{name}={value}" for name, value in flags.items() if value is not None)
    return run("-m", "mgtl_tf.main", *arguments, *given, env=env)
