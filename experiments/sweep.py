"""One setting against test AUC and keep rate."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes

from experiments.common import Task, mean, show


def sweep(task: Task, setting: str, values: Sequence[float], panel: Axes) -> None:
    table = {}
    for value in values:
        runs = task.compare(["mgtl"], [f"{setting}={value}"], f"{setting}={value}")["mgtl"]
        table[value] = {"test AUC": mean(runs), "kept": np.mean([run["keep_rate"] for run in runs])}
    panel.plot(values, [row["test AUC"] for row in table.values()], "-o")
    panel.set(title=task.name, xlabel=setting, ylabel="test AUC")
    print(task.name, setting)
    show(table)
