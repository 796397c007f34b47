"""Two workers on loopback, and two logical CPU devices, in real processes."""

import contextlib
import json
import pickle
import signal
from pathlib import Path

import numpy as np
import pytest

import mgtl_tf
from experiments.benchmark.loopback import cluster
from mgtl_tf import UserError
from mgtl_tf.training.batches import episode_batches
from mgtl_tf.training.distribution import configured_workers
from mgtl_tf.workers import Workers
from tests.helpers import build, clicks, pairs, python, write_vectors
from tests.pretrained import sentences, write_model


def launch(folder, environments, *params):
    with contextlib.chdir(folder), contextlib.ExitStack() as held:
        for part in range(2):
            clicks(1000, part + 2).to_parquet(f"clicks-{part}.parquet")
            clicks(1000, part).replace({"label": {1: 1 + part}}).to_parquet(f"bad-{part}.parquet")
            sentences(600, part).to_csv(f"sentences-{part}.csv", index=False)
        Path("bert").mkdir()
        write_model(Path("bert"))
        clicks(1000, 1).to_csv("clicks.csv", index=False)
        pairs(1001, 0).to_csv("pairs-source.csv", index=False)
        pairs(600, 1).to_csv("pairs.csv", index=False)
        write_vectors(Path("vectors.txt"))
        names, processes = [f"process{index}" for index in range(len(environments))], []
        for name, env in zip(names, environments, strict=True):
            script = ["-m", "tests.training.replica_process", name, *params]
            processes.append(python(*script, env=env, wait=False))
            held.callback(processes[-1].kill)
        for process in processes:
            errors = process.communicate(timeout=600)[1]
            assert process.returncode in (0, -signal.SIGTERM), errors
        return [pickle.loads(Path(f"{name}.pickle").read_bytes()) for name in names]


pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("cluster")


@pytest.fixture(scope="module")
def workers(folder):
    return launch(folder, cluster(2))


@pytest.fixture(scope="module")
def devices(tmp_path_factory):
    return launch(tmp_path_factory.mktemp("devices"), [{}], "Cluster.devices=2")


@pytest.fixture(params=["workers", "devices"])
def processes(request):
    return request.getfixturevalue(request.param)


def same(first, second):
    return all(np.array_equal(a, b) for a, b in zip(first, second, strict=True))


@pytest.mark.parametrize("task", ["rec", "text"])
def test_replicas_learn_and_end_with_identical_weights(processes, task):
    assert processes[0][task]["models"]["mgtl"]["test"]["auc"] > 0.8
    for method in ("mgtl", "target_only"):
        first, second = (w for seen in processes for w in seen[task, method]["weights"])
        assert same(first, second)


def test_workers_end_with_one_pretrained_encoder(workers):
    assert workers[0]["pretrained"]["models"]["mgtl"]["test"]["auc"] > 0.9
    assert same(*(seen["pretrained", "mgtl"]["weights"][0] for seen in workers))


def test_gradients_are_averaged_and_a_tables_stay_sparse(processes):
    found = [one for seen in processes for one in seen["averages"]]
    assert len(found) == 2
    for dense, rows, values in found:
        assert dense.tolist() == [1.5] * 3
        assert rows.tolist() == [0, *range(100)]
        assert values.tolist() == [[0.5, 0.5]] * 101


def test_each_worker_reads_its_share_and_the_chief_alone_writes(workers, folder):
    assert [seen["rec", "mgtl"]["source"] for seen in workers] == [(1000, 2000)] * 2
    assert [seen["text", "mgtl"]["source"] for seen in workers] == [(501, 1001), (500, 1001)]
    (own, whole), (other, _) = (seen["rec", "mgtl"]["target"] for seen in workers)
    assert own + other == whole > 800 and abs(own - other) < 5
    assert workers[1]["rec"] is None
    assert not (folder / "process1").exists()
    assert len(mgtl_tf.load(folder / "process0/rec").select(clicks(10, 0))) == 10


def test_workers_resume_from_the_chiefs_checkpoint_as_if_unbroken(workers):
    assert [seen["again", "mgtl"]["resumed"] for seen in workers] == [True, False]
    for seen in workers:
        assert same(*(seen[run, "mgtl"]["weights"][0] for run in ("rec", "again")))


def test_one_workers_mistake_stops_all_with_its_cause(workers):
    for seen in workers:
        assert "bad-1.parquet: the label 'label' has the value '2'" in seen["bad"]
        assert "differ in Settings.seed" in seen["unlike"]


def test_a_worker_that_is_told_to_stop_does_and_the_chief_says_so(workers):
    assert "lost" not in workers[1]
    assert "Another worker has stopped" in workers[0]["lost"]


def test_another_number_of_workers_may_not_resume(workers, folder):
    with pytest.raises(UserError, match="Cluster.workers was 2 and is now 1"):
        mgtl_tf.train(gin_files=[str(folder / "process0/rec/config.gin")])


def test_a_layer_with_state_of_its_own_trains_on_two_devices(devices):
    assert devices[0]["encoder"]["models"]["kmm"]["test"]["auc"] > 0.8
    assert same(*devices[0]["encoder", "kmm"]["weights"])


def test_workers_split_each_target_batch():
    method = build("shared", ["Recipe.source_batch=40", "Recipe.batch_ratio=2"])
    arguments = method.data, method.recipe.schedule(method.data), 0, 30
    parts = [episode_batches(*arguments, Workers(index, 2)) for index in range(2)]
    assert parts[0].source.label.shape == (10, 20)
    woven = np.stack([part.target.ids for part in parts], 2).reshape(10, 20, -1)
    assert np.array_equal(woven, episode_batches(*arguments).target.ids)


@pytest.mark.parametrize(
    ("jobs", "task", "expected"),
    [
        ({"worker": ["a:1"]}, ("worker", 0), Workers(0, 1)),
        ({"chief": ["a:1"], "worker": ["b:1", "c:1"]}, ("worker", 1), Workers(2, 3)),
        ({"worker": ["a:1", "b:1"]}, ("worker", 2), "is not in its cluster"),
        ({"worker": ["a:1"], "ps": ["b:1"]}, ("worker", 0), "the job 'ps'"),
    ],
)
def test_tf_config_is_read_or_refused(jobs, task, expected, monkeypatch):
    config = {"cluster": jobs, "task": {"type": task[0], "index": task[1]}}
    monkeypatch.setenv("TF_CONFIG", json.dumps(config))
    if isinstance(expected, Workers):
        assert configured_workers() == expected
    else:
        with pytest.raises(UserError, match=expected):
            configured_workers()
