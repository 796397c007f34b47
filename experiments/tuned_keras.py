"""The yardstick with the two gains that anyone can have: an optimizer that updates only the table
rows in a batch, and our settings for the process. What is left of our lead over it is our own.

    python -m experiments.tuned_keras rec15 [--seconds 20]
"""

from unittest import mock

import mgtl_tf


def main() -> None:
    mgtl_tf.tune_process()
    import keras
    import tensorflow as tf

    from experiments import plain_keras
    from mgtl_tf.models.optimizer import LazyAdam

    def look_up(layer: keras.layers.Embedding, ids: tf.Tensor) -> tf.Tensor:
        """Keras reads the whole table first, which copies one that is updated by rows."""
        return tf.gather(layer.embeddings.value, ids)

    with (
        mock.patch.object(keras.optimizers, "Adam", LazyAdam),
        mock.patch.object(keras.layers.Embedding, "call", look_up),
    ):
        plain_keras.main()


if __name__ == "__main__":
    main()
