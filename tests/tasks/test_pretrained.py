import json

import numpy as np
import pandas as pd
import pytest
import tensorflow as tf

import mgtl_tf
from mgtl_tf import UserError
from mgtl_tf.methods.budget import drawn
from mgtl_tf.models import cross_encoder
from mgtl_tf.models.fast import precision
from mgtl_tf.models.pretrained import load_bert
from mgtl_tf.report import evidence
from mgtl_tf.resolve import resolve
from mgtl_tf.runs import fitting
from mgtl_tf.training import checkpoints, loop
from tests.helpers import prepared, python, setup_of, write_vectors
from tests.pretrained import PIECES, TINY, sentences, write_model

FILES = ["gin/pretrained.gin"]
SERVE = """
import json, sys, tensorflow as tf
serve = tf.saved_model.load(sys.argv[1]).signatures["serving_default"]
sent = {name: tf.constant(cells) for name, cells in json.loads(sys.argv[2]).items()}
print(json.dumps(serve(**sent)["probability"].numpy().tolist()))
"""


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    write_model(folder := tmp_path_factory.mktemp("model"), hidden_dropout_prob=0.05)
    return folder


def train(model, method="mgtl", params=(), objective="binary", **arguments):
    tables = {"source": sentences(900, 0, objective), "target": sentences(500, 1, objective)}
    return mgtl_tf.train(
        gin_files=[*FILES, f"gin/methods/{method}.gin"],
        gin_params=[*TINY, *params],
        **tables | {"pretrained": model, "objective": objective, "quiet": True} | arguments,
    )


def build(model, method, params=(), **tables):
    tables = {"source": sentences(900, 0), "target": sentences(500, 1)} | tables
    files = [*FILES, f"gin/methods/{method}.gin"]
    data, config = prepared(params, files, quick=TINY, pretrained=model, **tables)
    return fitting.build(config.settings.method, setup_of(data, config), seed=0)


@pytest.fixture(scope="module")
def run(model, tmp_path_factory):
    return train(model, run_dir=tmp_path_factory.mktemp("run"))


@pytest.mark.slow
def test_the_game_chooses_rows_and_the_encoder_learns(run):
    assert list(run.metrics["models"]) == ["mgtl", "target_only"]
    assert all(grades["test"]["auc"] > 0.95 for grades in run.metrics["models"].values())
    assert list(run.metrics["members"]) == ["mgtl", "target_only"]
    assert run.select(sentences(50, 2)).keep_probability.nunique() > 40


@pytest.mark.slow
def test_a_fresh_process_and_keras_give_the_scores_of_predict(run):
    sent = {"premise": ["AB, é 😀", "", "a " * 500], "hypothesis": ["世界", "[SEP]", "aba"]}
    with pytest.warns(mgtl_tf.DataWarning, match="first 6 tokens in 1 rows"):
        expected = run.predict(pd.DataFrame(sent)).probability
    served = python("-c", SERVE, run.export_dir, json.dumps(sent))
    np.testing.assert_allclose(json.loads(served.stdout), expected, atol=1e-5)
    assert any(isinstance(layer, cross_encoder.BlendedEncoders) for layer in run.model.layers)
    np.testing.assert_allclose(run.model(sent)["probability"], expected, atol=1e-5)


@pytest.mark.slow
def test_a_refit_trains_through_all_its_rows(model):
    params = ["Recipe.max_steps=None", "Pretrained.fewest_steps=0", "Pretrained.batch=16"]
    run, steps = train(model, "target_only", params, refit=True), []
    for name in ("target_only", "target_only.refit"):
        progress = checkpoints.load(run.path / f"checkpoints/{name}.npz").progress
        steps.append(progress["outcomes"][-1]["steps"])
    assert steps[1] > 1.1 * steps[0]


@pytest.mark.slow
def test_a_warm_start_has_the_earlier_encoder(model, run):
    still = ["Pretrained.learning_rate=1e-9", "Recipe.max_steps=1", "Settings.fall_back=False"]
    later = train(model, "shared", still, warm_start=run.path, target=sentences(500, 3))
    models = later.metrics["models"]
    assert models["shared"]["test"]["auc"] > 0.95 > models["target_only"]["test"]["auc"]


@pytest.mark.parametrize(
    ("name", "objective", "metric"),
    [("shared", "classes", "accuracy"), ("fine_tune", "number", "r2")],
)
def test_classes_and_graded_scores_are_learnt(model, name, objective, metric):
    method = build(
        model,
        name,
        ["Recipe.max_steps=300", "Pretrained.fewest_steps=600"],
        source=sentences(900, 0, objective),
        target=sentences(500, 1, objective),
        objective=objective,
    )
    assert fitting.train_method(method, seed=0).grades()["test"][metric] > 0.8


def test_a_pair_is_one_sequence_and_no_row_depends_on_its_neighbours(model, monkeypatch):
    method = build(model, "target_only")
    encoder, (first, separator) = method.cross_encoder, map(PIECES.index, ("[CLS]", "[SEP]"))
    pieces, segments = encoder.joined(np.int32([[6, 7, 0, 8, 0, 0], [0, 0, 0, 9, 0, 0]]))
    assert pieces.numpy().tolist() == [
        [first, 5, 6, separator, 7, separator],
        [first, separator, 8, separator, -1, -1],
    ]
    assert segments[0].numpy().tolist() == [0, 0, 0, 0, 1, 1]
    monkeypatch.setattr(cross_encoder, "SCORED_AT_ONCE", 3)
    ids = method.data.test.ids[:8]
    np.testing.assert_allclose(encoder(ids), [encoder(row[None])[0] for row in ids], atol=1e-5)
    assert encoder(ids[:0]).shape == (0, 1)


def test_a_blend_is_its_two_encoders_weighted_and_needs_one_base(model):
    params = ["Pretrained.frozen=0.5"]
    own, other = (build(model, "target_only", params).cross_encoder for _ in range(2))
    for weight in other.trainable_weights:
        weight.assign(weight + np.random.default_rng(0).normal(0, 0.1, weight.shape))
    ids = np.int32([[6, 7, 0, 8, 0, 0], [0, 0, 0, 9, 0, 0], [7, 7, 6, 9, 8, 0]])
    blend = cross_encoder.BlendedEncoders(own, other, 0.7, frozen=len(own.bert.blocks) // 2)
    expected = 0.7 * own(ids) + 0.3 * other(ids)
    np.testing.assert_allclose(blend(ids), expected, atol=1e-5)
    assert own.has_base_of(other)
    other.bert.blocks[0].widened.bias.assign_add(tf.ones_like(other.bert.blocks[0].widened.bias))
    assert not own.has_base_of(other)


def test_the_budget_goes_to_distinct_kept_rows(model):
    method = build(model, "random", ["RandomSelection.keep_rate=0.3"])
    kept = method.keep(method.source_scores(method.data.source.sample(900))).sum()
    for budget, expected in ((100, 100), (800, kept)):
        rows = drawn(method, budget, selects=True).sample(900)
        assert len(np.unique(rows.ids, axis=0)) == len(rows.ids) == expected
        assert method.keep(method.source_scores(rows)).all()


def test_the_report_names_common_pieces_and_no_others(model):
    data = build(model, "target_only", target=sentences(500, 1).assign(premise="Σ")).data
    groups = {"source": data.example_rows.ids, "target": data.target.sample(500).ids}
    premise, _ = evidence.shifts(data.preprocessor, groups)
    assert premise.labels[0] == "(a rare piece)"
    assert {"a", "ab", "世"} < set(premise.labels)


def test_frozen_blocks_stay_and_bfloat16_changes_little(model, monkeypatch):
    monkeypatch.setattr(precision, "LEAST_INPUTS", 1)
    monkeypatch.setattr(precision, "LEAST_OUTPUTS", 1)
    moves = []
    for pays in (False, True):
        monkeypatch.setattr(precision, "bfloat16_pays", lambda pays=pays: pays)
        method = build(model, "target_only", ["Pretrained.frozen=0.5", "Recipe.max_steps=4"])
        kernels = [block.widened.kernel for block in method.cross_encoder.bert.blocks]
        before = np.array(kernels)
        fitting.train_method(method, seed=0)
        frozen, trained = np.array(kernels) - before
        assert not frozen.any()
        moves.append(trained.ravel())
    assert not np.array_equal(*moves)
    assert np.corrcoef(moves)[0, 1] > 0.95


@pytest.mark.slow
def test_a_resume_within_the_budget_ends_on_the_same_weights(model, tmp_path, monkeypatch):
    monkeypatch.setattr(loop, "CHECKPOINT_SECONDS", 0)
    monkeypatch.setattr(loop, "SAVING_SHARE", np.inf)
    params, save = ["Recipe.max_steps=10"], loop.Trainer._save

    def trained(checkpoint=None):
        return fitting.train_method(build(model, "mgtl", params), 0, checkpoint=checkpoint)

    def save_and_stop(trainer, *arguments):
        save(trainer, *arguments)
        if trainer.outcomes[-1].name == "mgtl/source":
            raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(loop.Trainer, "_save", save_and_stop)
        trained(tmp_path / "mgtl.npz")
    resumed = trained(tmp_path / "mgtl.npz")
    np.testing.assert_allclose(resumed.test_outputs, trained().test_outputs, atol=1e-5)


def test_both_text_tasks_hold_the_same_rows_out(model, tmp_path):
    tables = {"source": sentences(100, 0), "target": sentences(300, 1)}
    vectors = write_vectors(tmp_path / "vectors.txt")
    dam, _ = prepared(files=["gin/text.gin"], word_vectors=vectors, **tables)
    encoder, _ = prepared(files=FILES, quick=TINY, pretrained=model, **tables)
    assert dam.held_out == encoder.held_out


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"method": "dann"}, "dann cannot train a pretrained encoder"),
        ({"params": ["Text.max_tokens=7"]}, "at most 6"),
        ({"pretrained": "./no/such/folder"}, "There is no folder.*--pretrained=FOLDER"),
        ({"word_vectors": "glove.txt"}, "brings its own"),
    ],
)
def test_a_mistake_is_named(model, arguments, message):
    with pytest.raises(UserError, match=message):
        train(model, **arguments)


@pytest.mark.slow
def test_the_default_model_downloads_and_reads_real_sentences():
    bert, tokenizer = load_bert(resolve(FILES).settings.task.model)
    ids = tokenizer(tf.constant(["Héllo, tokenization!"])).values.numpy()
    assert [tokenizer.pieces[id] for id in ids] == ["hello", ",", "token", "##ization", "!"]
    assert bert(ids[None]).shape == (1, 5, 384)
