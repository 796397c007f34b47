"""Which columns a model leans on: how much worse it does when one is shuffled among the rows."""

from collections.abc import Callable

import numpy as np

from mgtl_tf.data.store.dataset import Data

SCORED_ROWS = 40_000  # in all, unless that leaves a column fewer than FEWEST_ROWS
FEWEST_ROWS, MOST_ROWS = 100, 2_000


def reliance(
    data: Data, outputs: Callable[[np.ndarray], np.ndarray], share: float = 1
) -> dict[str, float]:
    """By column, the most needed first: the loss in the headline metric on the test rows. Two
    columns that tell something only together both come out high. It scores a `share` of the usual
    number of rows."""
    preprocessor, objective, rng = data.preprocessor, data.objective, np.random.default_rng(0)
    count = max(int(share * min(SCORED_ROWS / len(preprocessor.columns), MOST_ROWS)), FEWEST_ROWS)
    rows = data.test.take(_sample(data, count, rng))
    shuffled, metric = rows.ids[rng.permutation(len(rows.ids))], objective.headline

    def grade(ids: np.ndarray) -> float:
        value = objective.estimate(metric, rows, outputs(ids)).value
        return value if metric.higher_is_better else -value

    whole, found = grade(rows.ids), {}
    for column in preprocessor.columns:
        reads = np.array([column.name in field.columns for field in preprocessor.fields])
        ids = np.where(reads[preprocessor.layout.field_of_slot], shuffled, rows.ids)
        found[column.name] = whole - grade(ids)
    return dict(sorted(found.items(), key=lambda pair: -pair[1]))


def _sample(data: Data, count: int, rng: np.random.Generator) -> np.ndarray:
    """Places among the test rows. The rows with the rarest labels are among them."""
    order = rng.permutation(np.flatnonzero(data.test.weight > 0))
    label = data.test.label[order]
    ends = [order[label == end][: FEWEST_ROWS // 4] for end in (label.min(), label.max())]
    return np.unique(np.concatenate([order[:count], *ends]))
