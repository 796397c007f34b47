"""`check_gpu`: whether TensorFlow can train on this machine's GPU, and how fast."""

import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from mgtl_tf.data.store.dataset import Data, prepare
from mgtl_tf.errors import UserError
from mgtl_tf.methods.base import Phase, Setup
from mgtl_tf.runs.config import Config
from mgtl_tf.runs.fitting import build
from mgtl_tf.training.batches import episode_batches
from mgtl_tf.training.placement import left_to_host
from mgtl_tf.training.timing import time_steps

CONFIGS = ("gin/rec.gin", "gin/paper/rec.gin")
SHORT = ("source/Simulated.rows=30000", "Recipe.episode_length=5")
TOLERANCE = 0.02  # on losses; a GPU multiplies in TensorFloat-32


def check_gpu(resolve: Callable[..., Config]) -> None:
    built = "with" if tf.test.is_built_with_cuda() else "without"
    print(f"TensorFlow {tf.__version__}, built {built} CUDA")
    if not (gpus := tf.config.list_physical_devices("GPU")):
        raise UserError(
            "TensorFlow finds no GPU. See that nvidia-smi lists one, and install CUDA's parts "
            "with pip install 'tensorflow[and-cuda]'. TF_CPP_MIN_LOG_LEVEL=0 shows what it misses."
        )
    for number, gpu in enumerate(gpus):
        print(f"GPU:{number}  {tf.config.experimental.get_device_details(gpu).get('device_name')}")
    for file in CONFIGS:
        compare_devices(file, resolve([file], SHORT), ["CPU:0", "GPU:0"])


def _need_gpu_kernels(file: str, phase: Phase, data: Data) -> None:
    episode = tf.function(phase.episode, autograph=False)
    traced = episode.get_concrete_function(episode_batches(data, phase.schedule, 0, 0))
    if ops := sorted(left_to_host(traced)):
        raise UserError(f"{file} has ops that would fall back to the host: {', '.join(ops)}.")


def compare_devices(
    file: str, config: Config, devices: Sequence[str], seconds: float = 5.0
) -> None:
    """Plays the same game on each device. The losses have to be those of the first."""
    chosen, expected = config.settings, None
    with tempfile.TemporaryDirectory() as scratch:
        data = prepare(config.open_inputs(), chosen.task, config.rules, Path(scratch))
        for device in devices:
            try:
                with tf.device(device):
                    setup = Setup(chosen.task.networks(data), data, config.recipe)
                    method: Any = build(chosen.method, setup, seed=0)
                    phase = method.game_phase()
                    if device.startswith("GPU"):
                        _need_gpu_kernels(file, phase, data)
                    timing = time_steps(method, phase, seconds)
            except tf.errors.OpError as error:
                raise UserError(f"{file} fails on {device}: {error.message[-600:]}") from None
            losses = [timing.first_logs[name].mean() for name in ("loss", "discriminator_loss")]
            if not np.allclose(losses, expected := expected or losses, rtol=TOLERANCE):
                raise UserError(f"{file} has the losses {losses} on {device}, and not {expected}.")
            print(
                f"{file} on {device}: {timing.step_seconds * 1e3:.1f} ms a step, "
                f"{timing.rows_per_second:,.0f} rows/s, loss {losses[0]:.4f}"
            )
