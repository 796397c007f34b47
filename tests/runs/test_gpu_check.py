import contextlib

import pytest
import tensorflow as tf

from mgtl_tf import UserError
from mgtl_tf.resolve import resolve
from mgtl_tf.runs import gpu_check
from mgtl_tf.training.timing import Timing


def test_without_a_gpu_it_says_what_to_install(monkeypatch):
    monkeypatch.setattr(tf.config, "list_physical_devices", lambda kind: [])
    with pytest.raises(UserError, match="and-cuda"):
        gpu_check.check_gpu(resolve)


def test_devices_are_timed_and_have_to_agree(monkeypatch, capsys):
    time_steps, timings = gpu_check.time_steps, []

    def third_is_wrong(*arguments):
        if len(timings) == 2:
            return Timing(1, 1, {name: 2 * logs for name, logs in timings[0].first_logs.items()})
        timings.append(time_steps(*arguments))
        return timings[-1]

    monkeypatch.setattr(gpu_check, "time_steps", third_is_wrong)
    config = resolve(["gin/rec.gin"], ["Simulated.rows=1000", "Recipe.episode_length=2"])
    with pytest.raises(UserError, match="has the losses"):
        gpu_check.compare_devices("gin/rec.gin", config, ["CPU:0"] * 3, seconds=0.001)
    assert capsys.readouterr().out.count("rows/s") == 2


def test_an_op_that_falls_back_to_the_host_is_named(monkeypatch):
    monkeypatch.setattr(gpu_check, "left_to_host", lambda traced: {"Split(int32)"})
    monkeypatch.setattr(gpu_check.tf, "device", lambda name: contextlib.nullcontext())
    config = resolve(["gin/rec.gin"], ["Simulated.rows=1000", "Recipe.episode_length=2"])
    with pytest.raises(UserError, match=r"fall back to the host: Split\(int32\)"):
        gpu_check.compare_devices("gin/rec.gin", config, ["GPU:0"])
