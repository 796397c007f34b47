import pytest
import tensorflow as tf

from mgtl_tf.methods.base import Outcome, Point
from mgtl_tf.runs import fitting
from mgtl_tf.training.batches import episode_batches
from mgtl_tf.training.placement import left_to_host
from tests.helpers import QUICK_ENSEMBLE, clicks, prepared, setup_of, with_users
from tests.pretrained import TINY, sentences, write_model


def traced(function, *arguments):
    return tf.function(function, autograph=False).get_concrete_function(*arguments)


def test_a_kernel_has_to_match_the_dtype():
    def split(values):
        return tf.map_fn(lambda row: tf.split(row, 2)[0], values)

    assert left_to_host(traced(split, tf.zeros([2, 2]))) == set()
    assert left_to_host(traced(split, tf.zeros([2, 2], tf.int32))) == {"Split(int32)"}


@pytest.mark.slow
@pytest.mark.parametrize("name", ["rec", "text", "pretrained", "paper/rec", "paper/text"])
def test_every_op_of_every_phase_has_a_gpu_kernel(name, monkeypatch, tmp_path):
    given = {"params": ["Rec.width=64", "Recipe.source_batch=32"], "quick": QUICK_ENSEMBLE}
    if name.endswith("rec"):
        given |= {"source": with_users(clicks(2000, 0)), "target": with_users(clicks(600, 1))}
    if name == "pretrained":
        write_model(tmp_path)
        given = {"source": sentences(200, 0), "target": sentences(300, 1)}
        given |= {"pretrained": tmp_path, "quick": TINY}
    data, config = prepared(files=[f"gin/{name}.gin"], **given)
    monkeypatch.setattr(tf.config, "list_physical_devices", lambda kind: [kind])
    found = {}

    def trace(phase):
        batches = episode_batches(data, phase.schedule, 0, 0)
        found[phase.name] = left_to_host(traced(phase.episode, batches))
        return Outcome(phase.name, curve=[Point(0, 0, 0, 0, 0, keep_rate=0.5)])

    fitting.build(config.settings.method, setup_of(data, config), seed=0).train(trace)
    assert len(found) >= 3
    assert " ".join(set().union(*found.values())) == ""
