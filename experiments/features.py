"""t-SNE of the discriminator's last hidden layer, for the paper's Figures 7 and 8."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from sklearn.linear_model import LogisticRegression
from sklearn.manifold import TSNE
from sklearn.model_selection import cross_val_score

from mgtl_tf.methods.base import Outcome, Phase
from mgtl_tf.report.figures import COLOURS
from mgtl_tf.training.loop import Trainer
from mgtl_tf.training.summaries import Summaries

POINTS = 400


class Snapshot(NamedTuple):
    step: int
    probability: np.ndarray  # of keeping each source row
    source: np.ndarray
    target: np.ndarray


class Watcher(Trainer):
    """Takes a snapshot before each episode of the game."""

    def __init__(self, method: Any) -> None:
        super().__init__(method, 0, Summaries(None, quiet=True))
        self.snapshots: list[Snapshot] = []

    def _run_episode(self, phase: Phase, outcome: Outcome, feed: Any) -> float:
        if phase.name in ("mgtl/warm_up", "mgtl/game"):
            step = sum(o.steps for o in self.outcomes if o.name in ("mgtl/warm_up", "mgtl/game"))
            data = self.method.data
            source, target = data.source.sample(10 * POINTS), data.target.sample(POINTS)
            features = self._features(source.ids, target.ids)
            self.snapshots.append(Snapshot(step, self.method.source_scores(source), *features))
        return super()._run_episode(phase, outcome, feed)

    def _features(self, *batches: np.ndarray) -> Iterator[np.ndarray]:
        method: Any = self.method
        for ids in batches:
            yield method.discriminator.features(method.model.embeddings(ids)).numpy()


def snapshots(method: Any) -> list[Snapshot]:
    watcher = Watcher(method)
    watcher.train()
    return watcher.snapshots


def scatter(panel: Axes, title: str, source: np.ndarray, target: np.ndarray) -> None:
    """A picture proves little, so the title adds how well a linear classifier parts the two."""
    source = source[:POINTS]
    if len(source) >= 10:
        points, side = np.r_[source, target], np.r_[[0] * len(source), [1] * len(target)]
        flat = TSNE(random_state=0, perplexity=min(30, len(source))).fit_transform(points)
        for value, group in enumerate(("kept", "target")):
            x, y = flat[side == value].T
            panel.scatter(x, y, s=4, color=COLOURS[group])
        parted = cross_val_score(LogisticRegression(max_iter=500), points, side, scoring="roc_auc")
        title += f": AUC {parted.mean():.2f}"
    panel.set(title=title, xticks=[], yticks=[])
    print(title)
