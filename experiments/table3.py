"""The paper's Table 3: the Wasserstein distance to the target of the source, and of its kept and
dropped rows, as the mean over columns."""

import numpy as np

from experiments.common import parse, show
from mgtl_tf.methods.base import Method
from mgtl_tf.report.evidence import Shift, shifts
from mgtl_tf.runs.fitting import train_method


def trained_shifts(method: Method) -> list[Shift]:
    data, scores = method.data, train_method(method, seed=0).example_scores
    assert scores is not None
    ids, kept = data.example_rows.ids, method.keep(scores)
    groups = {"source": ids, "kept": ids[kept], "dropped": ids[~kept]}
    return shifts(data.preprocessor, groups | {"target": data.target.sample(20_000).ids})


def main() -> None:
    table = {}
    for task in parse(__doc__)[0]:
        with task.build() as method:
            fields = trained_shifts(method)
        table[task.name] = {
            group: np.mean([field.distances.get(group, np.nan) for field in fields])
            for group in ("source", "kept", "dropped")
        }
    show(table)


if __name__ == "__main__":
    main()
