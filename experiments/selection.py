"""On a source with a `harmful` column: how well MGTL ranks those rows last, and how close it
comes to `shared` trained without them."""

import numpy as np
import pyarrow.parquet as pq
from sklearn.metrics import roc_auc_score

from experiments.common import mean, parse, show
from mgtl_tf.data.io.simulator import Simulated
from mgtl_tf.data.io.tables import Chunk
from mgtl_tf.runs.fitting import train_method

ORACLE = ["inputs.source_filter='NOT harmful::BOOLEAN'", "source/Simulated.reveal=True"]


def main() -> None:
    tasks, args = parse(__doc__)
    table = {}
    for task in tasks:
        if task.given == "simulated":
            source = next(Simulated("source", reveal=True).chunks())
        else:
            source = Chunk(task.name, pq.read_table(task.source))
        harmful, runs = source.column("harmful").to_numpy(zero_copy_only=False) > 0, []
        for seed in range(args.seeds):
            with task.build(seed=seed) as method:
                fitted = train_method(method, seed)
                scores = fitted.source_scores(method.data.preprocessor.read(source))
                kept, graded = method.keep(scores), fitted.grades()["test"]["auc"]
                runs.append(
                    [
                        roc_auc_score(harmful, -scores),
                        kept[harmful].mean(),
                        kept[~harmful].mean(),
                        graded,
                    ]
                )
        names = ["ranking AUC", "harmful kept", "others kept", "mgtl test AUC"]
        table[task.name] = dict(zip(names, np.mean(runs, 0), strict=True))
        table[task.name]["oracle test AUC"] = mean(
            task.compare(["shared"], ORACLE, "oracle")["shared"]
        )
    show(table)


if __name__ == "__main__":
    main()
