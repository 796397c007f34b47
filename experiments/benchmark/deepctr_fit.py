"""DeepCTR's DeepFM on a folder of source, train and validation.parquet, with a domain flag.

It prints its best validation AUC, and when it had that. It stops after an epoch with no gain.
"""

import argparse
import json
import time
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from sklearn.metrics import roc_auc_score

mock.patch("requests.get").start()  # importing DeepCTR would ask PyPI for its latest version

from deepctr.feature_column import DenseFeat, SparseFeat, VarLenSparseFeat  # noqa: E402
from deepctr.models import DeepFM  # noqa: E402

WIDTH, BATCH, MOST_ITEMS, VALIDATIONS = 16, 2048, 20, 8  # the last is for each epoch


def encoded(name: str, values: pa.Array) -> tuple[Any, np.ndarray]:
    if pa.types.is_list(values.type):
        items, lengths = values.flatten().dictionary_encode(), pc.list_value_length(values)
        ids = np.r_[0, items.indices.to_numpy() + 1].astype(np.int32)
        steps = np.arange(MOST_ITEMS, dtype=np.int32)
        places = (values.offsets.to_numpy()[1:, None] - steps) * (steps < np.c_[lengths])
        feature = SparseFeat(name, len(items.dictionary) + 1, WIDTH)
        return VarLenSparseFeat(feature, MOST_ITEMS), ids[places]
    if pa.types.is_floating(values.type) or pa.types.is_integer(values.type):
        numbers = np.arcsinh(np.nan_to_num(values.to_numpy(zero_copy_only=False)), dtype=np.float32)
        return DenseFeat(name), (numbers - numbers.mean()) / (numbers.std() or 1)
    codes = values.dictionary_encode(null_encoding="encode")
    return SparseFeat(name, len(codes.dictionary), WIDTH), codes.indices.to_numpy()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    folder = parser.parse_args().folder
    parts = [pq.read_table(folder / f"{n}.parquet") for n in ("source", "train", "validation")]
    part = np.repeat(range(3), list(map(len, parts)))
    table = pa.concat_tables(parts).append_column("is_target", pa.array(part > 0))
    label, table = table["label"].to_numpy(), table.drop_columns("label")
    columns = {name: encoded(name, table[name].combine_chunks()) for name in table.column_names}
    features = [feature for feature, _ in columns.values()]
    model = DeepFM(features, features)
    model.compile("adam", "binary_crossentropy")

    def inputs(rows: np.ndarray) -> dict[str, np.ndarray]:
        return {name: values[rows] for name, (_, values) in columns.items()}

    rng, curve = np.random.default_rng(0), list[tuple[float, float]]()
    while not curve or max(curve) in curve[-VALIDATIONS:]:
        for rows in np.array_split(rng.permutation(np.flatnonzero(part < 2)), VALIDATIONS):
            model.fit(inputs(rows), label[rows], BATCH, verbose=0, shuffle=False)
            scores = model.predict(inputs(part == 2), BATCH, verbose=0)
            curve.append((roc_auc_score(label[part == 2], scores), time.time()))
            if max(curve) not in curve[-VALIDATIONS:]:
                break
    print(json.dumps(dict(zip(("auc", "at"), max(curve), strict=True))))


if __name__ == "__main__":
    main()
