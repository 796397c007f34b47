"""The game's settings, which gin knows as `Game`."""

from dataclasses import dataclass
from typing import Literal

from mgtl_tf.bounds import Count, NonNegativeInt, Positive, Probability
from mgtl_tf.errors import UserError
from mgtl_tf.methods.mgtl.policy import Published, Repaired


@dataclass(frozen=True)
class GameSettings:
    """MGTL's settings. Equation numbers are the paper's.

    Args:
        policy: how the selector is paid: `@Published()` or `@Repaired()`.
        threshold: τ. A source row is kept if the selector's probability is above it (Eq. 8).
        immediate_weight: λ, the share of the discriminator's reward in the whole (Eq. 12).
        discount: γ, by which each later batch's delayed reward counts for less (Eq. 10).
        delayed_metric: what the delayed reward measures on validation rows (Eq. 9).
        reward_rows: how many validation rows it measures that on.
        discriminator_steps: how long the discriminator trains before the game.
        discriminator_trains_embeddings: whether its loss reaches the model's embeddings.
        selector_rate_factor: the selector's learning rate, as a multiple of the recipe's.
        warm_up_steps: how long the selector learns before the model sees any source row.
        retrain: whether the game only picks the rows, and a fresh model then trains on them.
        epochs: with `retrain`, how many passes over the source the game makes.
        max_steps: with `retrain`, the most steps that the game takes.
    """

    policy: Published | Repaired
    threshold: Probability
    immediate_weight: Probability
    discount: Probability
    delayed_metric: Literal["logloss", "accuracy", "auc"]
    reward_rows: Count
    discriminator_steps: NonNegativeInt
    discriminator_trains_embeddings: bool
    selector_rate_factor: Positive = 1.0
    warm_up_steps: NonNegativeInt = 0
    retrain: bool = False
    epochs: Positive = 1.0
    max_steps: Count = 300

    gin_name = "Game"  # so `mgtl` is given these

    def __post_init__(self) -> None:
        for name, other in (("epochs", "max_epochs"), ("max_steps", "max_steps")):
            if not self.retrain and getattr(self, name) != getattr(GameSettings, name):
                raise UserError(
                    f"Game.{name} needs Game.retrain = True. Without it, Recipe.{other} bounds the "
                    "game."
                )

    @property
    def is_published(self) -> bool:
        changes = self.warm_up_steps, self.retrain, self.selector_rate_factor != 1
        is_as_printed = isinstance(self.policy, Published) and self.discriminator_trains_embeddings
        return is_as_printed and not any(changes)
