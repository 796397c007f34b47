"""What each part adds: validation AUC and log loss with that one part taken out.

--parts=recipe ablates the model and its training, and --parts=members the ensemble, both under
`shared`. --parts=selector ablates `mgtl`.
"""

import pandas as pd

from experiments.common import mean, parse, show

PARTS = {
    "recipe": {
        "curves": "Rec.knots=0",
        "l2": "Rec.l2=0",
        "dropout": "Rec.dropout=0",
        "matches": "Rec.find_matches=False",
        "common_head": "Rec.common_head=False",
        "averaging": "Recipe.averaging=0",
        "batch_ratio": "Recipe.batch_ratio=2",
    },
    "members": {
        "crossed": "Rec.members={'plain': @plain/Member()}",
        "plain": "Rec.members={'crossed': @crossed/Member()}",
        "crosses": "crossed/Member.cross_rank=0",
        "statistics": "crossed/Member.ids='vector'",
    },
    "selector": {
        "immediate_reward": "Game.immediate_weight=0",
        "delayed_reward": "Repaired.delayed_scale=0",
        "agreement_reward": "Repaired.agreement_weight=0",
        "warm_up": "Game.warm_up_steps=0",
        "retrain": "Game.retrain=False",
    },
}


def main() -> None:
    tasks, args = parse(__doc__, parts="recipe")
    method = "mgtl" if args.parts == "selector" else "shared"
    results = {}
    for task in tasks:
        results[task.name] = {"everything": task.compare([method])[method]}
        for part, binding in PARTS[args.parts].items():
            variant = f"no_{part}"
            results[task.name][variant] = task.compare([method], [binding], variant)[method]
    for metric in ("auc", "logloss"):
        table = pd.DataFrame(results).map(mean, split="validation", metric=metric)
        print(f"\nvalidation {metric}")
        show(table.assign(mean=table.mean(axis=1)))
    if method == "mgtl":
        print("\nkeep rate")
        show(pd.DataFrame(results).map(lambda runs: pd.DataFrame(runs)["keep_rate"].mean()))


if __name__ == "__main__":
    main()
