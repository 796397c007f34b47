"""Plants faults in each task's source, and measures what selection makes of them.

    pip install lightgbm cleanlab
    python -m experiments.selection TASK… --seeds=2 [--faults=slip,pair|all] [--peers=no]
    python -m experiments.selection TASK --faults=slip --peers=no --label=COLUMN --objective=number

The oracle trains on the sound rows alone. `gap closed` is how far a model gets from training on
all rows to the oracle. The fault `sound` leaves a source as it is, and measures `--share` too.
A task that `faults.COLUMNS` lacks gets no other, unless it is given as TASK:CATEGORY:OTHER:NUMBER.
Results are stored under --out, so a repeat does only what is missing.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
from sklearn.metrics import roc_auc_score

import mgtl_tf
from experiments import lightgbm_peer
from experiments.common import Task, parse, show, stored
from experiments.faults import COLUMNS, FAULTS, MAIN, Spoiler
from mgtl_tf.atomic import remove
from mgtl_tf.objectives import OBJECTIVES
from mgtl_tf.runs.fitting import train_method

Figures = dict[str, float]
SHARE, DRAWS = 0.1, 8


@dataclass
class Case:
    task: Task
    fault: str
    seed: int

    def __post_init__(self) -> None:
        args, parts = self.task.args, lightgbm_peer.read(self.task.folder)
        names = {"label": "old label", args.label: "label"}
        source, *self.target = (rows.rename(columns=names) for rows in parts)
        self.source, self.marks = source.assign(harmful=False), list[str]()
        if self.fault != "sound":
            category, other, number = columns_of(self.task)
            spoiler = Spoiler(source, category, other, number, self.seed)
            self.source, self.marks = FAULTS[self.fault](spoiler)
        self.harmful = self.source.pop("harmful").to_numpy()
        self.flags = dict(zip(("target", "validation", "test"), self.target, strict=True))
        self.flags |= {"objective": args.objective, "word_vectors": args.word_vectors}
        task = self.task.folder.name + f"-{args.label}" * (args.label != "label")
        self.name = f"{task}-{self.fault}-{self.seed}"

    def figures(self) -> Figures:
        measures = [self.mgtl, *[self.oracle] * bool(self.marks)]
        if self.task.args.peers == "yes":
            measures += [self.lightgbm_on_kept, self.peers] if self.marks else [self.samples]
        found: Figures = {}
        for measure in measures:
            found |= stored(self.task.args.out / f"{self.name}-{measure.__name__}.json", measure)
        remove(self.task.args.out / self.name)
        return found

    def mgtl(self) -> Figures:
        metrics, scored = self._run.metrics, self._run.select(self.source)
        figures = self._found(scored.keep_probability.to_numpy(), scored.kept.to_numpy())
        first = metrics["rules"][0]["columns"] if metrics["rules"] else []
        if self.marks:
            figures["first rule is right"] = float(bool(first) and set(first) <= set(self.marks))
        # A run trains `shared` itself, unless it has kept every row and so is that model.
        models = {"shared": metrics["models"]["mgtl"]} | metrics["models"] | {"delivered": metrics}
        return figures | {n: self._headline(models[n]) for n in ("mgtl", "shared", "delivered")}

    def oracle(self) -> Figures:
        rows = self.source[~self.harmful]
        with self.task.build((), self.seed, "shared", source=rows, **self.flags) as method:
            return {"oracle": self._headline(train_method(method, self.seed).grades())}

    def samples(self) -> Figures:
        """Each is the mean over several orders of the source's rows."""
        found = []
        for draw in range(DRAWS * self.seed, DRAWS * (self.seed + 1)):
            rows = self.source.sample(frac=1, random_state=draw)
            samples = self._run.select(rows, share=SHARE), rows[: round(SHARE * len(rows))]
            found.append(list(map(self._lightgbm, samples)))
        return dict(zip(("LightGBM, share", "LightGBM, random"), np.mean(found, 0), strict=True))

    def lightgbm_on_kept(self) -> Figures:
        return {"LightGBM, kept": self._lightgbm(self._run.select(self.source, kept_only=True))}

    def peers(self) -> Figures:
        quality, kept = lightgbm_peer.cleanlab_verdict(self.source, self.target[0])
        sources = {"LightGBM, all": self.source, "LightGBM, oracle": self.source[~self.harmful]}
        sources["LightGBM, cleanlab"] = self.source[kept]
        found = {f"cleanlab: {name}": value for name, value in self._found(quality, kept).items()}
        return found | {name: self._lightgbm(rows) for name, rows in sources.items()}

    @cached_property
    def _run(self) -> mgtl_tf.Run:
        run = mgtl_tf.train(
            self.source,
            **self.flags,
            seed=self.seed,
            gin_files=[self.task.gin_file],
            gin_params=self.task.args.gin_param,
            run_dir=self.task.args.out / self.name,
            quiet=True,
        )
        assert run
        return run

    def _headline(self, grades: dict[str, Figures]) -> float:
        return grades["test"][OBJECTIVES[self.task.args.objective].headline.name]

    def _found(self, scores: np.ndarray, kept: np.ndarray) -> Figures:
        figures = {"sound kept": float(kept[~self.harmful].mean())}
        if self.marks:
            figures["harmful kept"] = float(kept[self.harmful].mean())
            figures["ranking AUC"] = roc_auc_score(self.harmful, -scores)
        return figures

    def _lightgbm(self, source: pd.DataFrame) -> float:
        return lightgbm_peer.picked([source, *self.target])["test auc"]


def columns_of(task: Task) -> Sequence[str]:
    return task.given.split(":")[1:] or COLUMNS.get(task.folder.name, ())


def gaps_closed(means: pd.Series) -> Figures:
    models = {"mgtl": ("shared", "oracle")}
    models |= dict.fromkeys(
        ["LightGBM, kept", "LightGBM, cleanlab"], ("LightGBM, all", "LightGBM, oracle")
    )
    return {
        name: (means[name] - means[low]) / (means[high] - means[low])
        for name, (low, high) in models.items()
        if high in means
    }


def main() -> None:
    defaults = {"peers": "yes", "label": "label", "objective": "binary"}
    tasks, args = parse(__doc__, faults=",".join([*MAIN, "sound"]), **defaults)
    faults = list(FAULTS) if args.faults == "all" else args.faults.split(",")
    table = pd.DataFrame(
        {
            (task.folder.name, fault, seed): Case(task, fault, seed).figures()
            for task in tasks
            for fault in faults
            for seed in range(args.seeds)
            if fault == "sound" or columns_of(task)
        }
    ).T
    is_sound = table.index.get_level_values(1) == "sound"
    spoilt, sound = (table[rows].dropna(axis=1, how="all") for rows in (~is_sound, is_sound))
    if len(spoilt):
        show(spoilt.groupby(level=[0, 1], sort=False).mean())
        show(spoilt.groupby(level=1, sort=False).mean().T.assign(mean=spoilt.mean()))
        show({"gap closed": gaps_closed(spoilt.mean())})
    if len(sound):
        show(sound.groupby(level=0, sort=False).mean().T.assign(mean=sound.mean()))


if __name__ == "__main__":
    main()
