"""The pretrained encoder beside sentence-transformers' CrossEncoder, in pairs a second."""

import argparse
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pandas as pd

import mgtl_tf
from experiments.benchmark.processes import own_python, run
from mgtl_tf.api import Run
from mgtl_tf.atomic import remove

MODEL = "cross-encoder/ms-marco-MiniLM-L6-v2"
PEER = Path(__file__).with_name("cross_encoder_peer.py")
STEPS, BATCH, SCORED = 12, 32, 1024
ROUNDS = 2  # taken in turns, and each side's best counts: other load can halve a rate


def peer_python(args: argparse.Namespace) -> Path:
    return own_python(args.out / "sentence_transformers", ["sentence-transformers[train]"])


def pairs_of(args: argparse.Namespace, count: int) -> Path:
    """A file with so many of the task's training pairs."""
    if not (file := Path(args.tasks[0], "train.parquet")).exists():
        raise SystemExit("Name a folder of sentence pairs with --tasks.")
    pd.read_parquet(file).sample(count, random_state=0).to_parquet(args.out / "pairs.parquet")
    return args.out / "pairs.parquet"


def measure(args: argparse.Namespace) -> Iterator[dict[str, Any]]:
    path = pairs_of(args, SCORED)
    rounds, peer = [], [PEER, MODEL, path, f"--trained={STEPS * BATCH}"]
    for _ in range(ROUNDS):
        theirs = run(*peer, python=peer_python(args)).figures
        ours = _rates(pd.read_parquet(path), args.out / "encoder")
        theirs["predict, a blend"] = theirs["predict"]
        rounds.append(pd.DataFrame({"ours": ours, "theirs": theirs}))
    for work, (ours, theirs) in pd.concat(rounds).groupby(level=0).max().iterrows():
        yield {"pairs/s": work, "ours": ours, "theirs": theirs, "ratio": ours / theirs}


def _rates(pairs: pd.DataFrame, folder: Path) -> dict[str, float]:
    alone, blend = (_trained(pairs, folder, method) for method in ("target_only", "shared"))
    if len(blend.metrics["members"]) != 2:
        raise SystemExit("One encoder got no share, so there is no blend to time.")
    rates = {"train": alone.metrics["rows_per_second"]}
    for work, trained in {"predict": alone, "predict, a blend": blend}.items():
        trained.predict(pairs[:BATCH])
        started = time.perf_counter()
        trained.predict(pairs)
        rates[work] = len(pairs) / (time.perf_counter() - started)
    return rates


def _trained(pairs: pd.DataFrame, folder: Path, method: str) -> Run:
    remove(folder / method)
    trained = mgtl_tf.train(
        pairs[-100:],
        pairs[: STEPS * BATCH],
        validation=pairs[-200:-150],
        test=pairs[-150:-100],
        pretrained=MODEL,
        run_dir=folder / method,
        gin_files=["gin/pretrained.gin", f"gin/methods/{method}.gin"],
        gin_params=[f"Recipe.max_steps={2 * STEPS}"],
        quiet=True,
    )
    assert trained
    return trained
