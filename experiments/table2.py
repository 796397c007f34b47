"""The paper's Table 2: the time and the source rows that MGTL needs to reach the best validation
AUC of `shared`, as a share of what `shared` needed. Pre-training counts."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from experiments.common import parse, show
from mgtl_tf.methods.base import Point


def whole_curve(run: dict[str, Any]) -> Iterator[Point]:
    """Every validation of a run, counted from the start of its first phase."""
    steps, seconds, rows = 0, 0.0, 0.0
    for outcome in run["outcomes"]:
        for point in map(Point._make, outcome["curve"]):
            yield Point(
                steps + point.step, seconds + point.seconds, rows + point.source_rows, *point[3:]
            )
        steps, seconds = steps + outcome["steps"], seconds + outcome["seconds"]
        rows += outcome["source_rows"]


def main() -> None:
    rows = {}
    for task in parse(__doc__)[0]:
        results, shares = task.compare(["shared", "mgtl"]), []
        for shared, mgtl in zip(results["shared"], results["mgtl"], strict=True):
            goal = max(whole_curve(shared), key=lambda point: point.score)
            if met := next(
                (point for point in whole_curve(mgtl) if point.score >= goal.score), None
            ):
                shares.append([met.seconds / goal.seconds, met.source_rows / goal.source_rows])
        time, source_rows = np.mean(shares or [[np.nan] * 2], 0)
        reached = f"{len(shares)} of {len(results['mgtl'])}"
        rows[task.name] = {"seeds that reach it": reached, "time": time, "source rows": source_rows}
    show(rows)


if __name__ == "__main__":
    main()
