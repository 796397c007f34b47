"""The paper's Table 1: each method's test AUC and accuracy on each task, as means over seeds."""

import numpy as np
import pandas as pd

from experiments.common import mean, parse, show


def main() -> None:
    tasks, args = parse(__doc__, methods="source_only,target_only,shared,ruder_plank,rtl,mgtl")
    results = {task.name: task.compare(args.methods.split(",")) for task in tasks}
    for title, measure in {
        "test AUC": mean,
        "test accuracy": lambda runs: mean(runs, metric="accuracy"),
        "keep rate": lambda runs: np.mean([run["keep_rate"] for run in runs]),
        "training seconds": lambda runs: np.mean([run["training_seconds"] for run in runs]),
    }.items():
        table = pd.DataFrame(results).map(measure)
        print(f"\n{title}")
        show(table.assign(mean=table.mean(axis=1)))


if __name__ == "__main__":
    main()
