"""The process that the library runs in. Only `tune_process` changes it for good."""

import atexit
import contextlib
import ctypes
import gc
import importlib.util
import logging
import os
import platform
import random
import sys
import threading
from collections.abc import Iterator
from typing import Any

M_TRIM_THRESHOLD, M_MMAP_MAX, M_ARENA_MAX = -1, -4, -8  # from glibc's malloc.h
_seeding = threading.RLock()


def tune_process() -> None:
    """Sets this whole process up for speed, as the command line does for its own.

    Call it before TensorFlow is imported. It turns oneDNN on, makes glibc keep freed memory, lets
    a GPU's memory grow as needed, and silences TensorFlow's log unless TF_CPP_MIN_LOG_LEVEL is
    set.
    """
    import absl.logging

    os.environ["KERAS_BACKEND"] = "tensorflow"
    # TensorFlow leaves oneDNN off without AVX-512, yet it doubles batched products on AVX2 too.
    if platform.machine() == "x86_64":
        os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "1")
    os.environ.setdefault("TF_FORCE_GPU_ALLOW_GROWTH", "true")
    is_quiet = os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3") == "3"
    _keep_freed_memory()
    with _no_native_stderr() if is_quiet else contextlib.nullcontext():
        import tensorflow as tf

        tf.config.list_physical_devices()
    tf.config.optimizer.set_experimental_options({"remapping": False})  # see `lightly_optimised`
    if is_quiet:
        tf.get_logger().setLevel(logging.ERROR)
        absl.logging.set_verbosity(absl.logging.ERROR)


@contextlib.contextmanager
def lightly_optimised(runs_once: bool = False) -> Iterator[None]:
    """For this thread's graphs. TensorFlow rewrites each once and not twice, or not at all if it
    `runs_once`: a pass takes as long as dozens of steps.

    Nothing is fused. oneDNN compiles and keeps a kernel for each shape that a fused layer meets,
    and the number of kept rows differs at every step: gigabytes, for no speed.
    """
    import tensorflow as tf
    from tensorflow.python.eager.context import FunctionCallOptions, context

    before = context().function_call_options
    config = tf.compat.v1.ConfigProto.FromString(before.config_proto_serialized)
    rewrites = config.graph_options.rewrite_options
    rewrites.remapping, rewrites.meta_optimizer_iterations = rewrites.OFF, rewrites.ONE
    rewrites.disable_meta_optimizer |= runs_once
    context().function_call_options = FunctionCallOptions(before.executor_type, config)
    try:
        yield
    finally:
        context().function_call_options = before


@contextlib.contextmanager
def seeded(seed: int) -> Iterator[None]:
    """For making layers, which draw their seeds from Python's generator, or in a user's code from
    NumPy's. Both are put back as they were."""
    import numpy as np

    with _seeding:
        before = random.getstate(), np.random.get_state()
        random.seed(seed)
        np.random.seed(seed)
        try:
            yield
        finally:
            random.setstate(before[0])
            np.random.set_state(before[1])


@contextlib.contextmanager
def tidy_logging() -> Iterator[None]:
    """Drops two warnings that TensorFlow gives for every export, and that do not apply to ours. It
    also keeps absl from giving the root logger a handler, which would undo the caller's later
    `logging.basicConfig`."""

    def applies(record: logging.LogRecord) -> bool:
        return not any(
            text in str(record.msg) for text in ("unsaved custom gradi", "Sanitizing to")
        )

    handler = logging.NullHandler() if logging.root.handlers else logging.StreamHandler()
    logging.root.addHandler(handler)
    logging.getLogger("absl").addFilter(applies)
    try:
        yield
    finally:
        logging.getLogger("absl").removeFilter(applies)
        logging.root.removeHandler(handler)


def private_copy(name: str) -> Any:
    """A second instance of a module, whose global state is not the caller's."""
    spec: Any = importlib.util.find_spec(name)
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


@contextlib.contextmanager
def no_garbage_collection() -> Iterator[None]:
    """For the command line's imports. They make a million objects that live to the end, which
    Python would otherwise search again and again for cycles, and once more on exit."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()
        atexit.register(gc.freeze)


def _keep_freed_memory() -> None:
    """By default glibc hands each large tensor back to the kernel, and the next step pays a page
    fault for every 4 kB of it."""
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(M_MMAP_MAX, 0)
        mallopt(M_TRIM_THRESHOLD, 1 << 30)
        mallopt(M_ARENA_MAX, 1)


@contextlib.contextmanager
def _no_native_stderr() -> Iterator[None]:
    """TensorFlow's first lines come from C++, before its log level applies."""
    sys.stderr.flush()
    saved = os.dup(2)
    try:
        with open(os.devnull, "w") as null:
            os.dup2(null.fileno(), 2)
            yield
    finally:
        os.dup2(saved, 2)
        os.close(saved)
