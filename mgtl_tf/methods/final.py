"""The training that ends a method which only chooses rows."""

from mgtl_tf.methods.base import Fit, Method
from mgtl_tf.methods.budget import fine_tune
from mgtl_tf.methods.ensemble import ensemble_phase
from mgtl_tf.methods.supervised import on_selected, supervised


def train_delivered(
    method: Method, fit: Fit, name: str, source: bool = True, keep_rate: float | None = None
) -> None:
    """On the target, and on the `source`. With a `keep_rate`, on its kept rows alone."""
    if method.cross_encoder:
        fine_tune(method, fit, name, source, keep_rate)
    elif method.ensemble:
        fit(ensemble_phase(method, name, source, keep_rate))
    elif keep_rate is None:
        fit(supervised(method, name, source=source))
    else:
        fit(on_selected(method, name, keep_rate))
