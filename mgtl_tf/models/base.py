"""What all our layers and models share: they are made from sizes, and Keras can save them."""

import inspect
import math
from collections.abc import Iterable, Sequence
from typing import Any, Self

import keras
from keras.saving import deserialize_keras_object, serialize_keras_object

from mgtl_tf.data.features.layout import Layout

Embedded = Any  # what a task's embeddings hand to its other networks: a tensor, or a dict of them

register = keras.saving.register_keras_serializable("mgtl_tf")
register(Layout)


class Sized:
    """A layer that is told its sizes, and so makes its weights in `__init__`. Its Keras config is
    the arguments that it was made with."""

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        register(cls)

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        layer = super().__new__(cls, *args, **kwargs)
        names = list(inspect.signature(cls.__init__).parameters)[1:]
        vars(layer)["_arguments"] = dict(zip(names, args, strict=False)) | kwargs
        return layer

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.built = True
        self.supports_jit = False  # shapes depend on the ids in a batch, which XLA cannot compile

    def get_config(self) -> dict[str, Any]:
        return serialize_keras_object(vars(self)["_arguments"])

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        return cls(**{name: deserialize_keras_object(value) for name, value in config.items()})

    def get_build_config(self) -> None:
        """None, since loading has nothing left to build."""

    def precompute(self) -> None:
        """Says that the weights are final, so that what depends on them alone can be stored."""


class Layer(Sized, keras.Layer):
    def add_kernel(self, shape: Sequence[int], inputs: int, outputs: int) -> keras.Variable:
        """A part of an `inputs` × `outputs` kernel, which starts as Glorot's would."""
        limit = math.sqrt(6 / (inputs + outputs))
        initializer = keras.initializers.RandomUniform(-limit, limit)
        return self.add_weight(shape, initializer, name="kernel")


class Model(Sized, keras.Model):
    pass


def sublayers(layer: keras.Layer, kind: type) -> list[Any]:
    """The layers of this kind within `layer`, itself included."""
    return [part for part in layer._flatten_layers() if isinstance(part, kind)]


def precompute(layers: Iterable[keras.Layer]) -> None:
    """For an export: see `Sized.precompute`."""
    for part in {id(part): part for layer in layers for part in sublayers(layer, Sized)}.values():
        part.precompute()
