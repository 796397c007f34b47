"""How far the encoder's hidden states are from those of transformers, from the same sentences."""

import argparse
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
import tensorflow as tf

from experiments.benchmark.encoder import MODEL, PEER, pairs_of, peer_python
from experiments.benchmark.processes import run
from mgtl_tf.data.features.wordpiece import FIRST, SEPARATOR
from mgtl_tf.models.cross_encoder import CrossEncoder
from mgtl_tf.models.pretrained import load_bert

MODELS = MODEL, "intfloat/e5-small-v2", "distilbert/distilbert-base-uncased"


def measure(args: argparse.Namespace) -> Iterator[dict[str, Any]]:
    path, theirs = pairs_of(args, 16), args.out / "states.npy"
    pairs = pd.read_parquet(path)
    for model in MODELS:
        run(PEER, model, path, f"--states={theirs}", python=peer_python(args))
        bert, tokenizer = load_bert(model)
        sides = [tokenizer(tf.constant(pairs[name].tolist())) for name in ("premise", "hypothesis")]
        ids = tf.concat([(side + 1).to_tensor(shape=[None, 250]) for side in sides], 1)
        first, separator = map(tokenizer.pieces.index, (FIRST, SEPARATOR))
        pieces, segments = CrossEncoder(bert, first, separator).joined(ids)
        gaps = np.abs(bert(pieces, segments)[pieces >= 0] - np.load(theirs))
        yield {"model": model, "tokens": len(gaps), "greatest difference": f"{gaps.max():.1e}"}
