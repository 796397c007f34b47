"""Early stopping for an ensemble, whose members learn at different speeds."""

import numpy as np

from mgtl_tf.methods.base import Outcome
from mgtl_tf.training.checkpoints import Arrays

UNTRAINED_STEPS = 75  # where the signal is weak, an untrained network may validate best
LEAST_SHARE = 1e-3


def new_record(outputs: np.ndarray) -> Arrays:
    """For each member: the `outputs` of the weights that it keeps, and the greatest and the summed
    log-likelihood of its validations."""
    nothing = np.full(outputs.shape[1], -np.inf)
    return {"outputs": outputs.copy(), "best": nothing, "total": nothing.copy()}


def share_of_step(
    record: Arrays, outcome: Outcome, member: int, loss: float, graded: Outcome | None
) -> float:
    """How much of what the `member` keeps should now be its current weights, which have this
    validation `loss`. It notes them in the `record` and the `outcome`.

    A few hundred rows cannot tell the best step from its neighbours. So a member keeps a mean of
    its weights at all validations, each by its likelihood. With many rows that is the best one.
    A refit has no rows to go by, and stops at the step that was best when it was `graded`.
    """
    likelihood = -len(record["outputs"]) / 2 * np.log(max(loss, 1e-12))
    last_free = graded.member_steps[member] if graded else UNTRAINED_STEPS
    if outcome.steps <= last_free or not outcome.curve:
        record["best"][member] = record["total"][member] = -np.inf
    elif graded:
        return 0.0
    if likelihood > record["best"][member]:
        record["best"][member], outcome.member_steps[member] = likelihood, outcome.steps
    record["total"][member] = np.logaddexp(record["total"][member], likelihood)
    share = float(np.exp(likelihood - record["total"][member]))
    return share * (share >= LEAST_SHARE)
