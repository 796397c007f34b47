"""Files of any length for the benchmarks: python -m experiments.benchmark.made_up PATH KIND ROWS.

Clicks have the 15 columns of the paper's Table 5. Half the rows are from users who never return,
so 20 million rows hold over 10 million distinct user ids.
"""

import sys
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet as pq

from experiments.benchmark.processes import run
from experiments.plain_keras import zipf
from mgtl_tf.atomic import publishing

PART_ROWS, ITEMS, WORDS = 100_000, 1_000_000, 20_000


def file(folder: Path, kind: str, rows: int, suffix: str = "parquet") -> Path:
    """Written by another process, whose memory then counts in no measurement."""
    path = folder / "made_up" / f"{kind}-{rows}.{suffix}"
    if not path.exists():
        run("-m", __name__, path, kind, rows)
    return path


def word_vectors(folder: Path) -> Path:
    path, vectors = folder / "vectors.txt", np.random.default_rng(0).normal(size=(WORDS, 50))
    np.savetxt(path, np.c_[1 : WORDS + 1, vectors], ["w%d", *["%.3f"] * 50])
    return path


def _lists(rng: np.random.Generator, rows: int, size: int, mean: int, most: int) -> pa.ListArray:
    ends = np.cumsum(rng.gamma(4, mean / 4, rows).clip(1, most).astype(np.int32))
    return pa.ListArray.from_arrays(np.r_[0, ends], zipf(rng, size, (ends[-1],)))


def clicks(rng: np.random.Generator, rows: int) -> pa.Table:
    regular, item = zipf(rng, 100_000, (rows,)), zipf(rng, ITEMS, (rows,))
    counts = {f"views_{n}": zipf(rng, 100, (rows,)) for n in range(6)}
    logit = np.sin(item) + 0.5 * np.log(counts["views_0"]) - 3
    columns = {
        "user_id": np.where(rng.random(rows) < 0.5, regular, rng.integers(2**40, size=rows)),
        "item_id": item,
        "gender": pa.array(["female", "male"]).take(rng.integers(2, size=rows)),
        **{f"{name}_level": rng.integers(6, size=rows) for name in ("age", "price", "brand")},
        **counts,
        **{f"items_{n}": _lists(rng, rows, ITEMS, mean, 20) for n, mean in enumerate((12, 4, 2))},
    }
    return pa.table(columns | {"label": np.int8(rng.logistic(size=rows) < logit)})


def pairs(rng: np.random.Generator, rows: int) -> pa.Table:
    """An entailed hypothesis is the start of its premise."""
    premise, other = (_lists(rng, rows, WORDS, 22, 50) for _ in range(2))
    label = rng.random(rows) < 0.4
    hypothesis = pc.list_slice(pc.if_else(label, premise, other), 0, 12)
    sentences = [
        pc.binary_join_element_wise("w", _joined(words, " w"), "")
        for words in (premise, hypothesis)
    ]
    return pa.table([*sentences, np.int8(label)], ["premise", "hypothesis", "label"])


def _joined(lists: pa.Array, separator: str) -> pa.Array:
    return pc.binary_join(lists.cast(pa.list_(pa.string())), separator)


def write(path: Path, kind: str, rows: int) -> None:
    rng, is_csv = np.random.default_rng(rows), path.suffix == ".csv"

    def part(count: int) -> pa.Table:
        table = {"clicks": clicks, "pairs": pairs}[kind](rng, count)
        flat = [
            _joined(c, "|") if is_csv and pa.types.is_list(c.type) else c for c in table.columns
        ]
        return pa.table(flat, table.column_names)

    open_writer = pyarrow.csv.CSVWriter if is_csv else pq.ParquetWriter
    with publishing(path) as draft, open_writer(draft, part(1).schema) as writer:
        for start in range(0, rows, PART_ROWS):
            writer.write_table(part(min(PART_ROWS, rows - start)))


if __name__ == "__main__":
    write(Path(sys.argv[1]), sys.argv[2], int(sys.argv[3]))
