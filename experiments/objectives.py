"""Classes and numbers against LightGBM, on tasks made by predicting another column of a table.

    pip install lightgbm
    python -m experiments.objectives TASK:COLUMN:OBJECTIVE…

The loss is log loss for classes and RMSE for a number. `ratio` is ours over LightGBM's.
"""

from dataclasses import replace

import pandas as pd

from experiments import lightgbm_peer
from experiments.common import mean, parse, show

LOSSES = {"classes": "logloss", "number": "rmse"}


def main() -> None:
    (tasks, args), table = parse(__doc__, method="mgtl"), {}
    for task in tasks:
        folder, label, objective = task.given.rsplit(":", 2)
        task, loss = replace(task, given=folder), LOSSES[objective]
        params = [f"Labels.column={label!r}", f"Settings.objective={objective!r}"]
        runs = task.compare([args.method], params, label)[args.method]
        ours = mean(runs, "test", loss)
        theirs = lightgbm_peer.picked(lightgbm_peer.read(task.folder), label, objective)
        figures = {"ours": ours, "LightGBM": theirs["test"], "ratio": ours / theirs["test"]}
        on_validation = mean(runs, "validation", loss) / theirs["validation"]
        table[f"{task.name}: {label}"] = figures | {"validation ratio": on_validation}
    show(pd.DataFrame(table).T)


if __name__ == "__main__":
    main()
