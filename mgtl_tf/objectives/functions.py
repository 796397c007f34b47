"""Functions that take a tensor or an array, and give the same kind. Calibration calls them
thousands of times, and on a few hundred rows NumPy takes a twentieth of an eager op's time."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import tensorflow as tf
from scipy import special


def _either(of_tensor: Callable, of_array: Callable) -> Callable[[Any], Any]:
    return lambda values: (of_tensor if tf.is_tensor(values) else of_array)(values)


sigmoid = _either(tf.sigmoid, special.expit)
softplus = _either(tf.nn.softplus, partial(np.logaddexp, 0))
# Along the last axis.
softmax = _either(tf.nn.softmax, partial(special.softmax, axis=-1))
log_softmax = _either(tf.nn.log_softmax, partial(special.log_softmax, axis=-1))
total = _either(partial(tf.reduce_sum, axis=-1), partial(np.sum, axis=-1))
only = _either(partial(tf.squeeze, axis=-1), partial(np.squeeze, axis=-1))
