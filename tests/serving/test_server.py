"""What TF Serving does to an export: its loader, its batching, its warm-up and its REST API."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import tensorflow as tf

from mgtl_tf.data.io.frames import Frame
from mgtl_tf.serving.scoring import Scorer
from tests.helpers import example, flat, python, quickly, shop_rows, with_users, write_tfrecord

# The C++ loader that the server uses, in a process that has no Python TensorFlow at all.
C_LOADER = """
import ctypes, glob, importlib.util, json, sys
from ctypes import POINTER, Structure, byref, c_char_p, c_float, c_int, c_int64, c_size_t, c_void_p
folder = importlib.util.find_spec("tensorflow").submodule_search_locations[0]
library = ctypes.CDLL(glob.glob(folder + "/libtensorflow_cc.so*")[0])
def call(name, *arguments, gives=c_void_p):
    function = getattr(library, "TF_" + name)
    function.restype = gives
    result = function(*arguments)
    return c_void_p(result) if gives is c_void_p else result
def check():
    assert call("GetCode", status, gives=c_int) == 0, call("Message", status, gives=c_char_p)
class Port(Structure):
    _fields_ = [("operation", c_void_p), ("index", c_int)]
def port(name):
    name, index = name.split(":")
    return Port(call("GraphOperationByName", graph, name.encode()), int(index))
status, graph = call("NewStatus"), call("NewGraph")
options, tags = call("NewSessionOptions"), (c_char_p * 1)(b"serve")
path = sys.argv[1].encode()
session = call("LoadSessionFromSavedModel", options, None, path, tags, 1, graph, None, status)
check()
feeds, fetch = json.load(open("feeds.json"))
tensors = []
for cells in feeds.values():
    rows = len(cells)
    tensors.append(call("AllocateTensor", 7, (c_int64 * 1)(rows), 1, c_size_t(24 * rows)))
    for row, cell in enumerate(map(str.encode, cells)):
        string = c_void_p(call("TensorData", tensors[-1]).value + 24 * row)
        call("StringInit", string)
        call("StringCopy", string, cell, c_size_t(len(cell)))
ports, answer = (Port * len(feeds))(*map(port, feeds)), c_void_p()
call("SessionRun", session, None, ports, (c_void_p * len(feeds))(*tensors), len(feeds),
     byref(port(fetch)), byref(answer), 1, None, 0, None, status)
check()
print(json.dumps(ctypes.cast(call("TensorData", answer), POINTER(c_float))[:rows]))
"""


def as_strings(scorer, rows):
    text = rows.astype(object).map(lambda cell: "" if pd.isna(cell) else str(cell))
    return {name: text[column.name].tolist() for name, column in scorer.columns.items()}


@pytest.mark.parametrize("run", ["shop", "blended"])
def test_the_servers_own_loader_scores_cells_sent_as_strings(run, request):
    shop = request.getfixturevalue(run)
    from tensorflow.python.tools import saved_model_utils

    rows = flat(with_users(shop_rows(60, 3)))
    rows.loc[0, ["class", "Item Price", "seen"]] = "ｒｅｄ", None, None
    graph = saved_model_utils.get_meta_graph_def(str(shop.export_dir), "serve")
    signature, cells = (
        graph.signature_def["serving_strings"],
        as_strings(Scorer(shop.export_dir), rows),
    )
    feeds = {signature.inputs[name].name: values for name, values in cells.items()}
    Path("feeds.json").write_text(json.dumps([feeds, signature.outputs["probability"].name]))
    finished = python("-c", C_LOADER, shop.export_dir)
    assert finished.returncode == 0, finished.stderr
    np.testing.assert_allclose(
        json.loads(finished.stdout), shop.predict(rows).probability, atol=1e-5
    )


def test_the_sample_requests_are_strict_json_and_a_bad_cell_is_an_error(shop):
    scorer, extra = Scorer(shop.export_dir), shop.export_dir / "assets.extra"
    typed, text = (
        json.loads((extra / name).read_text(), parse_constant=pytest.fail)["instances"][0]
        for name in ("request.json", "request_strings.json")
    )
    dtypes = {name: column.spec.dtype for name, column in scorer.columns.items()}
    expected = scorer.serve(
        {name: tf.constant([value], dtypes[name]) for name, value in typed.items()}
    )

    def serve(**changes):
        return scorer.serve(
            {n: tf.constant([v]) for n, v in (text | changes).items()}, "serving_strings"
        )

    assert serve()["probability"] == pytest.approx(expected["probability"])
    assert (typed["item_id"], typed["shop_id"], type(typed["AGE.years"])) == (
        "example",
        "example",
        int,
    )
    for changes in ({"Item_Price": "oops"}, {"seen": "01/02/2024"}):
        with pytest.raises(tf.errors.InvalidArgumentError, match="unreadable or ambiguous"):
            serve(**changes)


@pytest.mark.parametrize(
    ("ended", "rows_a_request"), [(True, 1), (True, 7), (False, 1), (False, 7)]
)
def test_a_score_does_not_depend_on_the_batch(shop, ended, rows_a_request):
    scorer, rows = Scorer(shop.export_dir), shop_rows(140, 3)
    request, padded = scorer.request(next(Frame(rows).chunks())), []
    for start in range(0, 140, rows_a_request):
        lists = rows.history[start : start + rows_a_request]
        width = max(max(map(len, lists)) + ended, 1)
        own = [items + [""] * (width - len(items)) for items in lists]
        padded += [items + [own[0][0]] * (9 - width) for items in own]  # as batching_util.cc does
    batched = scorer.serve(request | {"history": tf.constant(padded)})
    np.testing.assert_allclose(batched["probability"], shop.predict(rows).probability, atol=1e-6)


def test_the_users_own_records_score_as_in_training():
    def records(count, seed):
        rows = flat(shop_rows(count, seed).dropna())
        return rows.assign(
            time_ms=(rows.seen - pd.Timestamp(0)) // pd.Timedelta("1ms"),
            seen=rows.seen.dt.strftime("%m/%d/%Y %H:%M"),
            hour=rows.seen.dt.strftime("%y%m%d%H").astype(int),
            cost=rows["Item Price"].map("${:.2f}".format),
            code=(rows.shop_id * 1.1).astype(np.float32),
            emb=[
                [price, 0.5 * age]
                for price, age in zip(rows["Item Price"], rows["AGE.years"], strict=True)
            ],
            review=[
                f"the {a} one, {b} é{n % 150}"
                for n, (a, b) in enumerate(zip(rows["class"], rows.item_id, strict=True))
            ],
        )

    for name, seed in (("source", 0), ("target", 1), ("new", 2)):
        write_tfrecord(records(500, seed), f"{name}.tfrecord")
    params = ["Columns.time_formats={'hour': '%y%m%d%H'}", "Columns.kinds={'code': 'category'}"]
    run = quickly(params=params, source="source.tfrecord", target="target.tfrecord")
    scorer, sent = (
        Scorer(run.export_dir),
        [example(row) for row in records(500, 2).to_dict("records")],
    )
    kinds = {column.name: column.kind for column in scorer.columns.values()}
    assert [kinds[n] for n in ("time_ms", "history", "emb", "review")] == [
        "timestamp",
        "list",
        "vector",
        "text",
    ]
    served = scorer.serve({"examples": tf.constant(sent)}, "serving_examples")
    np.testing.assert_allclose(
        served["probability"], run.predict("new.tfrecord").probability, atol=1e-6
    )
