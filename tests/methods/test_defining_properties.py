"""What makes each method that method."""

import numpy as np
import pytest
import scipy.linalg
import scipy.stats
import tensorflow as tf
from scipy.optimize import LinearConstraint, minimize
from scipy.spatial.distance import jensenshannon
from sklearn.metrics.pairwise import rbf_kernel

from mgtl_tf.data.store.rows import Rows
from mgtl_tf.methods.baselines.ruder_plank import row_features
from mgtl_tf.methods.toolbox.distances import squared_mmd
from mgtl_tf.methods.toolbox.kmm import match_means
from mgtl_tf.methods.toolbox.tca import transfer_components
from tests.helpers import build, clicks, fit

RNG = np.random.default_rng(0)
SOURCE, TARGET = RNG.normal(0, 1, (40, 4)), RNG.normal(0.7, 0.6, (30, 4))
TO_THE_END = ["Recipe.max_steps=200", "Recipe.episode_length=200"]


def features(method):
    stores = method.data.source, method.data.target
    return [method.model.features(store.sample(500).ids).numpy() for store in stores]


def final_logs(method):
    rows = Rows.join([method.data.source.sample(500), method.data.target.sample(500)])
    return method.losses(tf.nest.map_structure(tf.constant, rows))


def test_kmm_meets_its_constraints_and_an_exact_solvers_objective():
    kernel, closeness = rbf_kernel(SOURCE), rbf_kernel(SOURCE, TARGET).mean(1) * len(SOURCE)

    def objective(beta):
        return beta @ kernel @ beta / 2 - closeness @ beta

    mean = LinearConstraint(np.full(40, 1 / 40), 0.99, 1.01)
    exact = minimize(objective, np.ones(40), bounds=[(0, 3)] * 40, constraints=mean, tol=1e-10)
    beta = match_means(kernel, closeness, bound=3, tolerance=0.01)
    assert (beta.min(), beta.max()) == (0, 3)
    assert abs(beta.mean() - 1) <= 0.01 + 1e-9
    assert objective(beta) == pytest.approx(exact.fun, rel=1e-5)


def test_tca_finds_the_components_of_the_kernel_formulation():
    points = np.r_[SOURCE, TARGET]
    kernel, signs = points @ points.T, np.r_[np.full(40, 1 / 40), np.full(30, -1 / 30)]
    spread, distance = (
        kernel @ (np.eye(70) - 1 / 70) @ kernel,
        kernel @ np.outer(signs, signs) @ kernel,
    )
    expected = kernel @ scipy.linalg.eigh(spread, distance + 0.1 * np.eye(70))[1][:, -2:]
    found = points @ transfer_components(SOURCE, TARGET, 2, mu=0.1)
    assert scipy.linalg.subspace_angles(found, expected).max() < 1e-6


@pytest.mark.parametrize("name", ["importance_weighting", "kmm"])
def test_weights_move_the_source_toward_the_target(name):
    source = clicks(3000, 0).assign(price=lambda rows: rows.price + 4)
    fitted = fit(name, source=source)
    weights = fitted.example_scores * fitted.method.bound
    prices = fitted.method.data.examples[0][0].column("price").to_numpy()
    assert weights.mean() == pytest.approx(1, abs=0.25)
    assert np.average(prices, weights=weights) < 22


def test_mmd_falls():
    free, aligned = (fit("mmd", [*TO_THE_END, f"Mmd.strength={s}"]).method for s in (0, 20))
    assert squared_mmd(*features(aligned)) < squared_mmd(*features(free)) / 2


def test_dann_makes_the_domains_hard_to_tell_apart():
    def accuracy(strength):
        params = [*TO_THE_END, f"Dann.strength={strength}"]
        method = fit("dann", params, source=clicks(3000, 0).eval("price = price + 16")).method
        return final_logs(method)["domain_accuracy"]

    assert accuracy(0) > 0.7
    assert accuracy(1) < 0.6


def test_tlda_lowers_each_term_that_it_weighs():
    def terms(**weights):
        weights = {"reconstruction_weight": 0, "kl_weight": 0, "decay": 0} | weights
        params = [*TO_THE_END, *(f"Tlda.{name}={w}" for name, w in weights.items())]
        return final_logs(fit("tlda", params).method)

    off, fitted, decayed = terms(), terms(reconstruction_weight=1, kl_weight=500), terms(decay=0.01)
    assert fitted["reconstruction"] < off["reconstruction"]
    assert fitted["kl"] < off["kl"] / 2
    assert decayed["norm"] < off["norm"]


def test_consensus_rises_with_its_strength():
    off, on = (fit("consensus", [*TO_THE_END, f"Consensus.strength={s}"]).method for s in (0, 1))
    assert final_logs(on)["consensus"] > final_logs(off)["consensus"] + 0.1
    assert "splits this one in 3" in on.data.notes[-1]


def test_feature_augmentation_absorbs_a_contrary_source():
    fitted = fit("feature_augmentation", TO_THE_END, source=clicks(3000, 0, invert=True))
    ids = fitted.method.data.test.ids
    target, source = (copy(ids)[:, 0] for copy in fitted.method.copies)
    assert np.corrcoef(target, source)[0, 1] < -0.5
    assert fitted.grades()["test"]["auc"] > 0.7


def test_the_domain_adaptation_machine_follows_the_nearer_source():
    far = clicks(1500, 2).assign(price=lambda rows: rows.price + 15)

    def machine(**weights):
        params = [f"DomainAdaptationMachine.{name}={value}" for name, value in weights.items()]
        return fit("domain_adaptation_machine", params, source=[clicks(1500, 0), far]).method

    fast, univer = (
        machine(agreement_weight=50, universum_weight=0),
        machine(agreement_weight=0, universum_weight=5),
    )
    assert fast.relevance.numpy()[0] > 0.7
    assert final_logs(fast)["disagreement"] < final_logs(univer)["disagreement"]
    assert final_logs(univer)["universum"] < final_logs(fast)["universum"]


def test_task_tradaboost_listens_to_the_good_source():
    sources = [clicks(1500, 2, invert=True), clicks(1500, 0)]
    contrary, good = np.split(
        fit("task_tradaboost", source=sources).method.boosted.vote_weights.numpy(), 2
    )
    assert good.sum() > 3 * contrary.sum()


def test_random_keeps_its_share_whatever_the_label():
    fitted = fit("random", ["RandomSelection.keep_rate=0.3"])
    kept = fitted.example_scores > fitted.method.threshold
    label = fitted.method.data.example_rows.label
    assert kept.mean() == pytest.approx(0.3, abs=0.03)
    assert label[kept].mean() == pytest.approx(label.mean(), abs=0.05)
    assert fitted.trainer.outcomes[0].best.keep_rate == pytest.approx(0.3, abs=0.04)


def test_ruder_and_planks_features():
    target, row = np.float32([0, 0.5, 0.3, 0.2, 0]), np.float32([0, 2 / 3, 0, 0, 1 / 3])
    found = row_features(tf.constant([[1, 4, 1, 0]]), target)[0]
    expected = [
        jensenshannon(row, target) ** 2,
        np.sqrt(row * target).sum(),
        row @ target / np.linalg.norm(row) / np.linalg.norm(target),
        np.sum((row - target) ** 2),
        np.abs(row - target).sum(),
        2,
        2 / 3,
        scipy.stats.entropy(row),
        row @ row,
    ]
    np.testing.assert_allclose(found, expected, rtol=1e-5)


def test_fine_tune_leaves_frozen_layers_alone():
    method, phases = build("fine_tune", ["FineTune.frozen=['embeddings', 'encoder']"]), []
    method.train(phases.append)
    tuned = {id(weight) for weight in phases[1].learners[0].weights}
    assert tuned == {id(weight) for weight in method.model.heads.trainable_weights}


def test_source_only_ignores_the_targets_labels_and_target_only_the_sources():
    held_out = {"validation": clicks(200, 2), "test": clicks(200, 3)}
    for name, side in (("source_only", "target"), ("target_only", "source")):
        rows = clicks(1000, 5)
        shuffled = rows.assign(label=rows.label.to_numpy()[::-1])
        first, second = (fit(name, **held_out, **{side: one}) for one in (rows, shuffled))
        assert np.array_equal(first.test_outputs, second.test_outputs)
