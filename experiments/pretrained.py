"""The pretrained encoder on the target alone, after random source rows, and after selected ones.

    python -m experiments.pretrained TASK… --seeds=2 [--junk=yes] [--methods=mgtl,target_only]

With --junk=yes half of the source has shuffled labels, and a column `partner` marks that half.
"""

from typing import Any

import pandas as pd

from experiments.common import Task, mean, parse, show
from experiments.faults import Spoiler

GRADES = ("validation", "auc"), ("test", "auc"), ("test", "accuracy")


class PairTask(Task):
    @property
    def gin_file(self) -> str:
        return "gin/pretrained.gin"

    def flags(self) -> dict[str, Any]:
        flags = super().flags()
        if self.args.junk == "yes":
            spoilt, _ = Spoiler(pd.read_parquet(self.source), "genre", "", "").partner(share=0.5)
            flags["source"] = spoilt.drop(columns="harmful")
        return flags


def main() -> None:
    tasks, args = parse(__doc__, junk="no", methods="target_only,shared,mgtl")
    for task in (PairTask(one.given, args) for one in tasks):
        found = task.compare(args.methods.split(","), variant="junk" * (args.junk == "yes"))
        print(f"\n{task.name}")
        show({" ".join(g): {name: mean(runs, *g) for name, runs in found.items()} for g in GRADES})


if __name__ == "__main__":
    main()
