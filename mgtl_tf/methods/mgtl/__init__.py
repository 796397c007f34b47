"""The minimax game of Wang et al., KDD 2019. Read `published.py` first, then `default.py`."""

from mgtl_tf.methods.base import Setup
from mgtl_tf.methods.mgtl.default import DefaultGame
from mgtl_tf.methods.mgtl.game import MinimaxGame
from mgtl_tf.methods.mgtl.published import PublishedGame
from mgtl_tf.methods.mgtl.settings import GameSettings


def mgtl(setup: Setup, settings: GameSettings) -> MinimaxGame:
    """MGTL: the published game if `Game` asks for none of our changes, and otherwise the default.

    Args:
        settings: those bound under `Game`.
    """
    return (PublishedGame if settings.is_published else DefaultGame)(setup, settings)
