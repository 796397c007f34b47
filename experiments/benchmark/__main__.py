"""Runs the benchmarks. Each figure comes from a process of its own, so leave the machine idle.

python -m experiments.benchmark [PART…]

steps     the MGTL step beside the yardstick and DeepCTR, with peak memory
commands  the whole command on --tasks, beside CatBoost and the checkout --against
race      the time to DeepCTR's best validation AUC, from 2 million rows
scoring   predict and select on a million rows, beside the checkout --against
files     the commands and the export, on a small input and on ten times that
rates     training, predict and select from Parquet, against the same networks fed from memory
scale     time and peak memory with a source or target of 2 and 20 million rows; takes 20 GB
workers   two workers, and two devices, against one
encoder   the pretrained encoder beside sentence-transformers, on the pairs of --tasks
states    its hidden states beside those of transformers, on the same
"""

import argparse
from pathlib import Path

from experiments.benchmark import (
    commands,
    encoder,
    files,
    race,
    rates,
    scale,
    scoring,
    states,
    steps,
    workers,
)
from experiments.common import show

# Those that measure memory run first, since a child process inherits this one's peak.
PARTS = {
    part.__name__.rpartition(".")[2]: part
    for part in (steps, scale, commands, race, scoring, files, rates, workers, encoder, states)
}


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("parts", nargs="*", metavar="PART", help="default: steps and files")
    parser.add_argument("--out", type=Path, default=Path("results"), help="keeps generated files")
    parser.add_argument("--seconds", type=float, default=20, help="of timing, for each step")
    parser.add_argument("--workloads", nargs="+", choices=steps.WORKLOADS, default=steps.WORKLOADS)
    parser.add_argument("--tasks", nargs="+", default=["simulated"], help="task folders")
    parser.add_argument("--against", type=Path, help="another checkout of this project")
    parser.add_argument("--word_vectors", help="marks the tasks as sentence pairs")
    parser.add_argument("--seeds", type=int, default=3)
    parser.set_defaults(target_rows=None, paper=False)
    args = parser.parse_args()
    if unknown := set(args.parts) - PARTS.keys():
        parser.error(f"there is no part {unknown.pop()!r}")
    args.out.mkdir(parents=True, exist_ok=True)
    for name in sorted(args.parts or ("steps", "files"), key=list(PARTS).index):
        print(f"\n{name}", flush=True)
        show(list(PARTS[name].measure(args)))


if __name__ == "__main__":
    main()
