"""Whether a longer source or target costs more memory, or more time for each row."""

import argparse
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from experiments.benchmark import made_up
from experiments.benchmark.processes import mgtl

ONE_EPOCH = "--gin_file=gin/rec.gin", "--gin_param=Recipe.max_epochs=1"
BRIEF = "--gin_file=gin/rec.gin", "--gin_param=Recipe.max_steps=100"


def measure(args: argparse.Namespace) -> Iterator[dict[str, Any]]:
    target = made_up.file(args.out, "clicks", 20_000)
    for rows in (2_000_000, 20_000_000):
        source = made_up.file(args.out, "clicks", rows)
        with tempfile.TemporaryDirectory(dir=args.out) as scratch:
            run_dir, output = Path(scratch, "run"), Path(scratch, "output.parquet")
            found = {"train": mgtl(*ONE_EPOCH, source=source, target=target, run_dir=run_dir)}
            for command in ("predict", "select"):
                found[command] = mgtl(command, run_dir=run_dir, input=source, output=output)
            swapped = Path(scratch, "swapped")
            found["train, as the target"] = mgtl(
                *BRIEF, source=target, target=source, run_dir=swapped
            )
        for command, (_, seconds, peak_mb) in found.items():
            figures = {
                "seconds": round(seconds),
                "µs a row": seconds / rows * 1e6,
                "peak MB": peak_mb,
            }
            yield {"rows": rows, "command": command, **figures}
