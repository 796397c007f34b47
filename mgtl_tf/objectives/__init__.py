"""What is predicted. An objective reads the labels, and has the loss and the metrics for them."""

from mgtl_tf.objectives.base import Objective
from mgtl_tf.objectives.binary import Binary
from mgtl_tf.objectives.classes import Classes
from mgtl_tf.objectives.number import Number

OBJECTIVES: dict[str, type[Objective]] = {one.name: one for one in (Binary, Classes, Number)}
