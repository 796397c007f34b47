"""Checks kmm, tca and dann against the `adapt` package on the same small problems.

pip install adapt && python -m experiments.peers
"""

import tempfile
from typing import Any

import keras
import numpy as np
import pandas as pd
from adapt.feature_based import DANN, TCA
from adapt.instance_based import KMM
from scipy.linalg import subspace_angles
from sklearn.metrics import roc_auc_score
from sklearn.metrics.pairwise import rbf_kernel

import mgtl_tf
from mgtl_tf.methods.toolbox.kmm import match_means
from mgtl_tf.methods.toolbox.tca import transfer_components

RNG = np.random.default_rng(0)


def check_kmm(source: np.ndarray, target: np.ndarray) -> None:
    kernel = rbf_kernel(source, gamma=0.5)
    closeness = rbf_kernel(source, target, gamma=0.5).mean(1) * len(source)
    ours = match_means(kernel, closeness, bound=10, tolerance=0.05)
    theirs = KMM(gamma=0.5, B=10, eps=0.05, verbose=0).fit_weights(source, target)
    ours_value, their_value = (b @ kernel @ b / 2 - closeness @ b for b in (ours, theirs))
    correlation = np.corrcoef(ours, theirs)[0, 1]
    print(
        f"kmm: objective {ours_value:.3f}, adapt {their_value:.3f}; weights r = {correlation:.4f}"
    )


def check_tca(source: np.ndarray, target: np.ndarray) -> None:
    """adapt's μ is 1 / ours. It gives a symmetric solver a matrix that is symmetric only when the
    MMD term vanishes, so only then should the two agree exactly."""
    for mu in (1e6, 10.0):
        ours = source @ transfer_components(source, target, 2, mu)
        theirs = TCA(n_components=2, mu=1 / mu, kernel="linear", verbose=0).fit_transform(
            source, target
        )
        print(f"tca at μ = {mu:g}: {subspace_angles(ours, theirs).max():.1e} rad between the maps")


def check_dann() -> None:
    """In the source alone, `shortcut` all but gives the label."""

    def rows(count: int, is_source: bool) -> pd.DataFrame:
        label = RNG.integers(2, size=count)
        shortcut = RNG.normal(2 * label - 1, 0.3) if is_source else RNG.normal(0, 3, count)
        return pd.DataFrame(
            {"cue": RNG.normal(2 * label - 1, 0.7), "shortcut": shortcut, "label": label}
        )

    source, target, test = rows(2000, True), rows(2000, False), rows(2000, False)
    tables: dict[str, Any] = {"validation": rows(200, False), "test": test}
    x, y, unlabelled, test_x = (
        np.array(part, np.float32)
        for part in (source.iloc[:, :2], source["label"], target.iloc[:, :2], test.iloc[:, :2])
    )
    for strength in (0.0, 1.0):
        with tempfile.TemporaryDirectory() as folder:
            run = mgtl_tf.train(
                source,
                target.assign(label=None),
                gin_files=["gin/rec.gin", "gin/methods/dann.gin"],
                gin_params=[f"Dann.strength={strength}"],
                run_dir=folder,
                quiet=True,
                **tables,
            )
        assert run
        ours = run.metrics["test"]["auc"]
        keras.utils.set_random_seed(0)
        task = keras.Sequential([keras.layers.Dense(1, "sigmoid")])
        model = DANN(
            task=task, lambda_=strength, loss="bce", optimizer=keras.optimizers.Adam(0.003)
        )
        model.fit(x, y, unlabelled, epochs=30, batch_size=64, verbose=0)
        theirs = roc_auc_score(test["label"], model.predict(test_x, verbose=0))
        print(f"dann at strength {strength}: target AUC {ours:.3f}, adapt {theirs:.3f}")


def main() -> None:
    source, target = RNG.normal(0, 1, (100, 4)), RNG.normal(0.7, 0.6, (80, 4))
    check_kmm(source, target)
    check_tca(source, target)
    check_dann()


if __name__ == "__main__":
    main()
