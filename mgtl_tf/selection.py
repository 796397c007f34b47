"""The rule by which a source row is kept, in training, in the report and in `select`."""

from typing import Any


def is_kept(scores: Any, threshold: float) -> Any:
    """Eq. 8, for arrays and for tensors."""
    return scores > threshold
