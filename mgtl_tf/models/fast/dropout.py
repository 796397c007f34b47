"""Dropout that spends one random byte on a unit. Keras's spends four, and drawing them is most of
its cost."""

import keras
import tensorflow as tf


class ByteDropout(keras.layers.Dropout):
    """Its rate is rounded down to a multiple of 1/256."""

    def call(self, inputs: tf.Tensor, training: bool = False) -> tf.Tensor:
        if not training or not (dropped := int(256 * self.rate)):
            return inputs
        size, seed = tf.size(inputs), tf.cast(self.seed_generator.next(), tf.int64)
        words = tf.random.stateless_uniform([size // 4 + 1], seed, None, None, tf.int32)
        draws = tf.reshape(tf.bitcast(words, tf.uint8), [-1])[:size]
        scales = tf.cast(draws >= dropped, inputs.dtype) * (256 / (256 - dropped))
        return inputs * tf.reshape(scales, tf.shape(inputs))
