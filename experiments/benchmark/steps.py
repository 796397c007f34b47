"""The product's step, the yardstick's, tuned Keras's and DeepCTR's, one after the other."""

import argparse
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from experiments import plain_keras
from experiments.benchmark.processes import Finished, own_python, run

WORKLOADS = [*plain_keras.REC, "text"]
DEEPCTR: tuple[str, ...] = ("deepctr==0.9.4", "tensorflow==2.22.*", "tf-keras==2.22.*", "numpy<2.6")
DEEPCTR += ("pyarrow", "scikit-learn")


def measure(args: argparse.Namespace) -> Iterator[dict[str, Any]]:
    for workload in args.workloads:
        options = workload, f"--seconds={args.seconds}"
        ours = "-m", "experiments.speed", *options
        found = {
            "yardstick": run(plain_keras.__file__, *options),
            "tuned Keras": run("-m", "experiments.tuned_keras", *options),
            "paper's algorithm": run(*ours),
            "default": run(*ours, "--default"),
        }
        if workload == "text":
            same_network = "--gin_param=Text.match_signals=False"
            found["default, paper's matcher"] = run(*ours, "--default", same_network)
        else:
            found["DeepCTR, no selection"] = run_deepctr(args, "deepctr_step.py", *options)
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


def run_deepctr(args: argparse.Namespace, script: str, *options: Any) -> Finished:
    python = own_python(args.out / "deepctr", DEEPCTR)  # it needs Keras 2
    env = {"TF_USE_LEGACY_KERAS": "1", "PYTHONPATH": str(Path(plain_keras.__file__).parent)}
    return run(Path(__file__).with_name(script), *options, python=python, env=env)
