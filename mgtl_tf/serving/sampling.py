"""`select --share`: a sample that trains nearly as well as all the rows would.

A random sample has each value's positive rate wrong by chance, and a learner fits those errors.
This one is balanced: for each value of each column, it has about its share of the rows of each
label. It favours no label and no kind of row, so a model that is trained on it needs no weights.
"""

from collections.abc import Callable, Iterable, Iterator

import numpy as np
import pandas as pd

from mgtl_tf.data.io.tables import Chunk
from mgtl_tf.data.schema.column import Column
from mgtl_tf.data.schema.labels import Labels, normal
from mgtl_tf.serving.scoring import Scored

BLOCK_CELLS = 4_000_000  # so many ids are balanced together, which bounds the memory
CANDIDATES = 32  # at most, for each place in the sample
SWEEPS = 2
AT_ONCE = 16  # places that are filled in one step
NUMBER_STRATA = 4


def sample(
    score: Callable[[], Iterable[Scored]],
    share: float,
    kept_only: bool,
    strata: Callable[[list[Chunk]], np.ndarray],
    notes: list[str],
) -> Iterator[Scored]:
    """It scores the rows twice: first to count the kept ones, and then to choose among those."""
    if not (added := [one.added for one in score()]):
        return
    scores, pool = (np.concatenate([a[k] for a in added]) for k in ("keep_probability", "kept"))
    size, kept = max(round(share * len(pool)), 1), pool.sum()
    if size > kept and kept_only:
        notes.append(f"Only {kept:,} rows are kept, so the sample has no more.")
    elif size > kept:
        notes.append(f"Only {kept:,} rows are kept. The sample also has {size - kept:,} others.")
        pool[np.argsort(-scores, kind="stable")[:size]] = True
    rng, rate = np.random.default_rng(0), min(size / max(pool.sum(), 1), 1)
    done = seen = taken = 0
    for block in _blocks(score()):
        ids = np.concatenate([one.ids for one in block])
        rows, wanted = np.flatnonzero(pool[done : done + len(ids)]), np.zeros(len(ids), bool)
        done, seen = done + len(ids), seen + len(rows)
        if count := round(seen * rate) - taken:
            labels = strata([one.chunk for one in block])
            wanted[rows[balanced(ids[rows], labels[rows], count, rng)]] = True
        taken += count
        ends = np.cumsum([len(one.chunk) for one in block])
        yield from map(Scored.where, block, np.split(wanted, ends[:-1]), strict=True)


def balanced(
    ids: np.ndarray, labels: np.ndarray, size: int, rng: np.random.Generator
) -> np.ndarray:
    """The places of `size` rows. The rows are dealt into as many groups, label by label, and each
    group gives the one that the sample is most short of."""
    cells = pd.factorize((ids * (labels.max() + np.int64(1)) + labels[:, None]).ravel())[0]
    cells, order = cells.reshape(ids.shape), np.lexsort((rng.random(len(ids)), labels))
    bounds = np.arange(size + 1) * len(ids) // size
    places = bounds[:-1, None] + np.arange(min(np.diff(bounds).max(), CANDIDATES))
    groups = rng.permutation(order[np.minimum(places, bounds[1:, None] - 1)])

    due = np.bincount(cells.ravel()) * size / len(ids)
    weight = (due + 1) ** -0.5
    weight[cells[ids == 0]] = 0  # padding
    chosen = groups[:, 0].copy()
    excess = np.bincount(cells[chosen].ravel(), minlength=len(due)) - due
    for start in [*range(0, size, AT_ONCE)] * SWEEPS:
        turn = slice(start, start + AT_ONCE)
        np.subtract.at(excess, cells[chosen[turn]], 1)
        offered = cells[groups[turn]]
        # The step's other groups will fill their part of the gap too.
        after = excess[offered] + 0.5 + (len(offered) - 1) * due[offered] / size
        best = np.sum(after * weight[offered], -1).argmin(1)
        chosen[turn] = groups[turn][np.arange(len(best)), best]
        np.add.at(excess, cells[chosen[turn]], 1)
    return chosen


def label_strata(labels: Labels, is_number: bool, chunks: list[Chunk]) -> np.ndarray:
    """Each row's class, or its number's quarter, from 0. Rows with no label are one more."""

    def read(chunk: Chunk) -> np.ndarray:
        if labels.column not in chunk:
            return np.full(len(chunk), np.nan)
        if is_number:
            return Column(labels.column, "number", is_lenient=True).read(chunk).numpy()
        distinct, places = labels.coded(chunk)
        return np.array(list(map(normal, distinct)), object)[places]

    values = pd.Series(np.concatenate(list(map(read, chunks))))
    if is_number:
        values = np.ceil(values.rank(pct=True) * NUMBER_STRATA)
    return pd.factorize(values, use_na_sentinel=False)[0]


def _blocks(scored: Iterable[Scored]) -> Iterator[list[Scored]]:
    block, cells = list[Scored](), 0
    for one in scored:
        block.append(one)
        if (cells := cells + one.ids.size) >= BLOCK_CELLS:
            yield block
            block, cells = [], 0
    if block:
        yield block
