"""What sentence-transformers and transformers make of a model and a Parquet file of pairs."""

import argparse
import json
import tempfile
import time
from typing import Any

import numpy as np
import pandas as pd
import torch
from datasets import Dataset
from sentence_transformers import CrossEncoder
from sentence_transformers.cross_encoder import CrossEncoderTrainer, CrossEncoderTrainingArguments
from transformers import AutoModel, AutoTokenizer, TrainerCallback


class Clock(TrainerCallback):
    def __init__(self) -> None:
        self.times: list[float] = []

    def on_step_end(self, *_: Any, **__: Any) -> None:
        self.times.append(time.perf_counter())


def training_rate(model: str, pairs: pd.DataFrame, batch: int) -> float:
    rows, clock = Dataset.from_pandas(pairs.assign(label=1.0), preserve_index=False), Clock()
    with tempfile.TemporaryDirectory() as folder:
        arguments = CrossEncoderTrainingArguments(
            folder, num_train_epochs=1, per_device_train_batch_size=batch, save_strategy="no"
        )
        CrossEncoderTrainer(CrossEncoder(model), arguments, rows, callbacks=[clock]).train()
    return batch / float(np.diff(clock.times).mean())


def scoring_rate(model: str, pairs: pd.DataFrame) -> float:
    encoder, rows = CrossEncoder(model), pairs.to_numpy().tolist()
    encoder.predict(rows[:32])
    started = time.perf_counter()
    encoder.predict(rows)
    return len(rows) / (time.perf_counter() - started)


def hidden_states(model: str, pairs: pd.DataFrame) -> np.ndarray:
    """[all pairs' tokens, width]."""
    sides = (pairs[name].tolist() for name in pairs)
    tokens = AutoTokenizer.from_pretrained(model)(*sides, padding=True, return_tensors="pt")
    with torch.no_grad():
        states = AutoModel.from_pretrained(model)(**tokens).last_hidden_state
    return states[tokens["attention_mask"] > 0].numpy()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("pairs")
    parser.add_argument("--states", help="a .npy file to write the hidden states to")
    parser.add_argument("--trained", type=int, help="how many of the pairs to train on")
    args = parser.parse_args()
    pairs = pd.read_parquet(args.pairs, columns=["premise", "hypothesis"])
    if args.states:
        np.save(args.states, hidden_states(args.model, pairs))
        return
    # Its default batch is 8 and ours is 32, so it gets the faster of the two.
    train = max(training_rate(args.model, pairs[: args.trained], batch) for batch in (8, 32))
    print(json.dumps({"train": train, "predict": scoring_rate(args.model, pairs)}))


if __name__ == "__main__":
    main()
