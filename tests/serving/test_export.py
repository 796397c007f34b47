import json
import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
from tensorflow_serving.apis import prediction_log_pb2

import mgtl_tf
from tests.helpers import QUICK, clicks, example, pairs, python, shop_rows, write_vectors

# As TF Serving loads a model: a session and a signature, with none of our code imported.
SERVER = """
import pickle, sys
import tensorflow.compat.v1 as tf
with tf.Session(graph=tf.Graph()) as session:
    signatures = tf.saved_model.loader.load(session, ["serve"], sys.argv[1]).signature_def
    answers = []
    for name, inputs in pickle.load(open("requests.pickle", "rb")):
        assert set(inputs) == set(signatures[name].inputs), list(signatures[name].inputs)
        feed = {signatures[name].inputs[key].name: value for key, value in inputs.items()}
        answers.append(session.run(signatures[name].outputs["probability"].name, feed))
assert "mgtl_tf" not in sys.modules
pickle.dump(answers, open("answers.pickle", "wb"))
"""


def serve(run, *requests):
    Path("requests.pickle").write_bytes(pickle.dumps(requests))
    finished = python("-c", SERVER, run.export_dir)
    assert finished.returncode == 0, finished.stderr
    return pickle.loads(Path("answers.pickle").read_bytes())


def test_a_fresh_process_reproduces_predict_from_raw_columns_and_examples(shop):
    rows = shop_rows(200, 9)
    rows.loc[0, ["item_id", "class"]] = "never seen", "NA"
    rows.at[1, "history"] = [f"i{n}" for n in range(25)]
    raw = {
        "AGE.years": rows["AGE.years"].astype(float).tolist(),
        "class": rows["class"].fillna("").tolist(),
        "history": [items + [""] * (30 - len(items)) for items in rows.history],
        "Item Price": rows["Item Price"].tolist(),
        "item_id": rows.item_id.tolist(),
        "seen": [0 if pd.isna(time) else int(time.timestamp()) for time in rows.seen],
        "shop_id": [f"{id}.0" for id in rows.shop_id],
    }
    examples = [
        example(dict(zip(raw, row, strict=True))) for row in zip(*raw.values(), strict=True)
    ]
    raw["Item_Price"] = raw.pop("Item Price")
    raw["class_1"] = raw.pop("class")
    extra = shop.export_dir / "assets.extra"
    (sample,) = json.loads((extra / "request.json").read_text())["instances"]
    warm_ups = [
        prediction_log_pb2.PredictionLog.FromString(record.numpy()).predict_log.request
        for record in tf.data.TFRecordDataset(str(extra / "tf_serving_warmup_requests"))
    ]
    answers = serve(
        shop,
        ("serving_default", raw),
        ("serving_examples", {"examples": examples}),
        ("serving_default", {name: [value] for name, value in sample.items()}),
        *(
            (r.model_spec.signature_name, {k: tf.make_ndarray(v) for k, v in r.inputs.items()})
            for r in warm_ups
        ),
    )
    with pytest.warns(mgtl_tf.DataWarning, match="Cut 'history' to its last 4 items in 1 rows"):
        expected = shop.predict(rows).probability
    assert expected.std() > 0.1
    np.testing.assert_allclose(answers[:2], [expected] * 2, atol=1e-5)
    assert [len(answer) for answer in answers[2:]] == [1, 1, 1, 1]


@pytest.mark.parametrize("config", ["gin/text.gin", "gin/paper/text.gin"])
def test_a_fresh_process_reproduces_predict_from_raw_strings(config):
    vectors, params = write_vectors(Path("vectors.txt")), [*QUICK, "Recipe.source_batch=32"]
    files = [config, "gin/methods/shared.gin"]
    run = mgtl_tf.train(
        pairs(400, 0), pairs(400, 1), gin_files=files, gin_params=params, word_vectors=vectors
    )
    rows = pairs(20, 2)
    rows.loc[:2, "premise"] = ["", "W1, 猫 isn't " * 300, "Привет"]
    request = {name: rows[name].tolist() for name in ("premise", "hypothesis")}
    whole, alone = serve(
        run,
        ("serving_default", request),
        ("serving_default", {k: v[:1] for k, v in request.items()}),
    )
    with pytest.warns(mgtl_tf.DataWarning, match="Cut 'premise'"):
        np.testing.assert_allclose(whole, run.predict(rows).probability, atol=1e-5)
    np.testing.assert_allclose(alone, whole[:1], atol=1e-5)


def test_any_column_name_gets_an_input():
    names = [
        "7d",
        "a.b",
        "a_b",
        "a b",
        "a-b",
        "_x",
        "价格",
        "数量",
        "self",
        "None",
        "probability",
        "args_0",
        "unknown",
    ]
    rows = clicks(300, 0)
    rows = rows[["label"]].join(pd.DataFrame(dict.fromkeys(names, rows.price)))
    files = ["gin/rec.gin", "gin/methods/target_only.gin"]
    run = mgtl_tf.train(rows, rows, gin_files=files, gin_params=QUICK)
    described = json.loads((run.export_dir / "assets.extra/signature.json").read_text())["inputs"]
    inputs = {one["column"]["name"]: one["input"] for one in described}
    assert (inputs["7d"], inputs["a-b"], inputs["价格"]) == ("7d", "a-b", "column")
    (answer,) = serve(run, ("serving_default", dict.fromkeys(inputs.values(), [5.0, 35.0])))
    assert answer[0] > answer[1]


def test_the_export_holds_the_target_model_once_on_stock_ops(shop):
    shapes = [s for _, s in tf.train.list_variables(str(shop.export_dir / "variables/variables"))]
    assert shapes.count([24, 12]) == 1
    assert shapes.count([12, 1]) == 2  # the common head and the target's
    graph = (shop.export_dir / "saved_model.pb").read_bytes()
    assert not any(word in graph for word in (b"PyFunc", b"_XlaMustCompile\x12\x02(\x01"))


def test_an_export_that_disagrees_is_not_published(monkeypatch):
    monkeypatch.setattr(
        "mgtl_tf.serving.scoring.Scorer.serve", lambda *_: {"probability": np.zeros(1)}
    )
    with pytest.raises(RuntimeError, match="disagrees"):
        mgtl_tf.train(
            shop_rows(300, 0),
            shop_rows(300, 1),
            gin_files=["gin/rec.gin", "gin/methods/target_only.gin"],
            gin_params=QUICK,
            run_dir="run",
        )
    assert list(Path("run/export").iterdir()) == []
