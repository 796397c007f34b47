"""Which of a graph's ops a GPU would leave to the host. TensorFlow does that without a word."""

from functools import cache
from typing import Any

import tensorflow as tf
from tensorflow.python.framework import kernels


def left_to_host(function: Any) -> set[str]:
    """The ops of a traced function that have no GPU kernel for their dtypes, as `Split(int32)`."""
    graph = function.graph.as_graph_def()
    nodes = [*graph.node, *(node for one in graph.library.function for node in one.node_def)]
    called = {one.signature.name for one in graph.library.function}
    return {_title(node) for node in nodes if node.op not in called and not _has_gpu_kernel(node)}


def _has_gpu_kernel(node: Any) -> bool:
    def fits(constraint: Any) -> bool:
        given, allowed = node.attr[constraint.name], constraint.allowed_values.list
        if allowed.s:
            return given.s in allowed.s
        return set(given.list.type or [given.type]) <= set(allowed.type)

    return any(all(map(fits, kernel.constraint)) for kernel in _gpu_kernels(node.op))


@cache
def _gpu_kernels(op: str) -> list[Any]:
    registered = kernels.get_registered_kernels_for_op(op).kernel
    return [kernel for kernel in registered if kernel.device_type in ("GPU", "DEFAULT")]


def _title(node: Any) -> str:
    dtypes = (tf.as_dtype(value.type).name for _, value in sorted(node.attr.items()) if value.type)
    return f"{node.op}({', '.join(dtypes)})"
