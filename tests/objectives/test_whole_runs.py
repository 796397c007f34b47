"""Classes and numbers, from tables to the export."""

from pathlib import Path

import keras
import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
from sklearn.metrics import log_loss, root_mean_squared_error

import mgtl_tf
from tests.helpers import QUICK, clicks, fit, pairs, quickly, write_vectors

NAMES = np.array(["=cheap", "mid range", "Größe/XL"])


def priced(rows, seed, objective, invert=False):
    frame, rng = clicks(rows, seed), np.random.default_rng([seed, 1])
    value = (frame.price - 20) / 5 * (-1 if invert else 1) + rng.normal(0, 0.3, rows)
    label = NAMES[np.digitize(value, [-0.5, 0.5])] if objective == "classes" else 1e6 * value
    return frame.assign(label=label)


@pytest.mark.parametrize("objective", ["classes", "number"])
def test_a_run_drops_a_contrary_segment_and_predicts_what_its_metrics_say(objective):
    sound, contrary = priced(3000, 0, objective), priced(3000, 3, objective, invert=True)
    source = pd.concat([sound.query("shop_id > 3"), contrary.query("shop_id <= 3")])
    test, params = priced(300, 2, objective), [*QUICK, "Report.group_column='colour'"]
    run = mgtl_tf.train(
        source, priced(1000, 1, objective), test=test, objective=objective, gin_params=params
    )
    assert np.mean(run.select(source).kept == (source.shop_id > 3)) > 0.95

    scored, metrics = run.predict(test), run.metrics["test"]
    added = scored.columns[len(test.columns) :].tolist()
    if objective == "classes":
        assert added == ["prediction", *(f"probability_{name}" for name in sorted(NAMES))]
        assert metrics["logloss"] == pytest.approx(
            log_loss(test.label, scored[added[1:]]), abs=1e-5
        )
        assert metrics["accuracy"] == pytest.approx(np.mean(scored.prediction == test.label))
        assert metrics["accuracy"] > 0.7
        run.predict(test, "scored.csv")
        assert "'=cheap" in set(pd.read_csv("scored.csv").prediction)
    else:
        assert added == ["prediction"]
        rmse = root_mean_squared_error(test.label, scored.prediction)
        assert (metrics["rmse"], metrics["r2"] > 0.8) == (pytest.approx(rmse, rel=1e-5), True)
    assert f"its {'RMSE' if objective == 'number' else 'log loss'} is" in run.report.read_text()

    request = {
        "age": tf.constant(test.age, "float32"),
        "price": tf.constant(test.price, "float32"),
        "colour": tf.constant(test.colour.tolist()),
        "shop_id": tf.constant(test.shop_id.astype(str).tolist()),
    }
    run.model.save("model.keras")
    served = tf.saved_model.load(run.export_dir).signatures["serving_default"](**request)
    for answer in (served, keras.saving.load_model("model.keras").predict(request, verbose=0)):
        assert sorted(answer) == sorted(added)
        np.testing.assert_allclose(
            answer[added[-1]], scored[added[-1]], rtol=1e-4, atol=1e-5 * scored[added[-1]].max()
        )


@pytest.mark.parametrize("objective", ["classes", "number"])
def test_a_harmful_source_falls_back_and_is_ranked_last(objective):
    tables = {"source": priced(1000, 0, objective, True), "target": priced(1000, 1, objective)}
    assert (
        quickly("source_only", **tables, objective=objective).metrics["delivered"] == "target_only"
    )
    methods = ["source_only", "target_only"]
    table = mgtl_tf.compare(
        **tables, methods=methods, seeds=1, objective=objective, gin_params=QUICK
    )
    assert table.method.tolist() == methods[::-1]
    assert table[f"{'rmse' if objective == 'number' else 'logloss'}_gap"][0] < 0
    assert table.p[0] < 0.001


def test_a_source_in_other_units_still_teaches():
    source = priced(3000, 0, "number").eval("label = label / 1e6 + 40")
    tables = {"target": priced(30, 1, "number"), "validation": priced(200, 2, "number")}
    fitted = fit(
        "shared", source=source, **tables, test=priced(300, 3, "number"), objective="number"
    )
    assert fitted.grades()["test"]["r2"] > 0.8


def test_three_classes_of_sentence_pairs_with_numbers_for_names():
    def rows(count, seed):
        frame = pairs(count, seed)
        denied = np.arange(count) % 3 == 0
        label = np.where(denied, 2, frame.label == "entails")
        return frame.assign(hypothesis=frame.hypothesis + np.where(denied, " not", ""), label=label)

    options = {"gin_files": ["gin/text.gin", "gin/methods/shared.gin"], "gin_params": QUICK}
    vectors, test = write_vectors(Path("vectors.txt")), rows(200, 2)
    run = mgtl_tf.train(
        rows(1000, 0), rows(300, 1), word_vectors=vectors, objective="classes", **options
    )
    scored = run.predict(test)
    assert np.mean(scored.prediction == test.label) > 0.85
    sentences = {name: tf.constant(test[name].tolist()) for name in ("premise", "hypothesis")}
    np.testing.assert_allclose(
        run.model(sentences)["probability_2"], scored.probability_2, atol=1e-5
    )


def test_a_number_is_predicted_for_items_that_training_lacks():
    def sales(rows, seed, first_item):
        item = first_item + np.random.default_rng(seed).integers(600, size=rows)
        size, own = item % 5, np.random.default_rng(9).normal(size=1200)[item]
        return pd.DataFrame(
            {"item_id": item, "size": size, "label": size + own, "row": np.arange(rows) % 97}
        )

    def r2(params):
        tables = {"source": sales(6000, 0, 0), "target": sales(500, 1, 0)}
        tables |= {"validation": sales(300, 2, 0), "test": sales(1000, 3, 600)}
        fitted = fit("shared", ["Recipe.max_steps=300", *params], **tables, objective="number")
        return fitted.grades()["test"]["r2"]

    assert r2([]) > max(r2(["Rec.id_dropout=0.0"]), 0.55)
