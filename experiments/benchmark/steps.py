"""The product's step, the yardstick's and DeepCTR's, one after the other."""

import argparse
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from experiments import plain_keras
from experiments.benchmark.processes import own_python, run

WORKLOADS = [*plain_keras.REC, "text"]
DEEPCTR = ("deepctr==0.9.4", "tensorflow==2.22.*", "tf-keras==2.22.*", "numpy<2.6")


def measure(args: argparse.Namespace) -> Iterator[dict[str, Any]]:
    for workload in args.workloads:
        options = workload, f"--seconds={args.seconds}"
        ours = "-m", "experiments.speed", *options
        found = {
            "yardstick": run(plain_keras.__file__, *options),
            "paper's algorithm": run(*ours),
            "default": run(*ours, "--default"),
        }
        if workload == "text":
            same_network = "--gin_param=Text.match_signals=False"
            found["default, paper's matcher"] = run(*ours, "--default", same_network)
        else:
            script, env = Path(__file__).with_name("deepctr_step.py"), _deepctr_environment()
            python = own_python(args.out / "deepctr", DEEPCTR)  # it needs Keras 2
            found["DeepCTR, no selection"] = run(script, *options, python=python, env=env)
        yardstick = found["yardstick"]
        for name, finished in found.items():
            yield {
                "workload": workload,
                "step": name,
                "rows/s": finished.figures["rows_per_s"],
                "speed ratio": finished.figures["rows_per_s"] / yardstick.figures["rows_per_s"],
                "peak MB": finished.peak_mb,
                "memory ratio": finished.peak_mb / yardstick.peak_mb,
            }


def _deepctr_environment() -> dict[str, str]:
    return {"TF_USE_LEGACY_KERAS": "1", "PYTHONPATH": str(Path(plain_keras.__file__).parent)}
