"""Process set-up that has to precede TensorFlow's import."""

import atexit
import contextlib
import ctypes
import gc
import logging
import os
import platform
import sys
from collections.abc import Iterator

import absl.logging

M_TRIM_THRESHOLD, M_MMAP_MAX, M_ARENA_MAX = -1, -4, -8  # from glibc's malloc.h


def start() -> None:
    """Imports TensorFlow without its start-up messages. TF_CPP_MIN_LOG_LEVEL=0 brings them back."""
    os.environ["KERAS_BACKEND"] = "tensorflow"
    # TensorFlow leaves oneDNN off without AVX-512, yet it doubles batched products on AVX2 too.
    if platform.machine() == "x86_64":
        os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "1")
    is_quiet = os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3") == "3"
    _keep_freed_memory()
    with _no_native_stderr() if is_quiet else contextlib.nullcontext():
        import tensorflow as tf

        tf.config.list_physical_devices()
    # oneDNN compiles and keeps a kernel for each shape that a fused layer meets, and the number of
    # kept rows differs at every step: gigabytes in the end, for no gain in speed.
    tf.config.optimizer.set_experimental_options({"remapping": False})
    if is_quiet:
        tf.get_logger().setLevel(logging.ERROR)
        absl.logging.set_verbosity(absl.logging.ERROR)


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
