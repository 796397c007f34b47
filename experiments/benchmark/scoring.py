"""`predict` and `select` on a million rows, beside another checkout's commands."""

import argparse
import tempfile
from collections.abc import Iterator
from contextlib import chdir
from pathlib import Path
from typing import Any

from experiments.benchmark import made_up
from experiments.benchmark.processes import mgtl

BRIEF = "--gin_file=gin/rec.gin", "--gin_param=Recipe.max_epochs=1"
MODELS = {"default": (), "one tower": ("--gin_param=Rec.members={}",)}


def measure(args: argparse.Namespace) -> Iterator[dict[str, Any]]:
    target, source, scored = (
        made_up.file(args.out, "clicks", rows).absolute() for rows in (5_000, 20_000, 1_000_000)
    )
    runs = [(name, Path(), params) for name, params in MODELS.items()]
    for name, checkout, params in runs + [("other", args.against, ())] * bool(args.against):
        with tempfile.TemporaryDirectory() as scratch, chdir(checkout):
            run_dir, output = Path(scratch, "run"), Path(scratch, "output.parquet")
            mgtl(*BRIEF, *params, source=source, target=target, run_dir=run_dir)
            seconds = {
                f"{command}, s": mgtl(command, run_dir=run_dir, input=scored, output=output).seconds
                for command in ("predict", "select")
            }
        yield {"model": name, **seconds}
