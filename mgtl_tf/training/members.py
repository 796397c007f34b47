"""Early stopping for an ensemble, whose members learn at different speeds."""

import numpy as np

from mgtl_tf.methods.base import Outcome
from mgtl_tf.methods.recipe import Schedule
from mgtl_tf.training.checkpoints import Arrays

UNTRAINED_STEPS = 75  # where the signal is weak, an untrained network may validate best
LEAST_SHARE = 1e-3
# A loss that rises so many times in a row is overfitting, unless the network is still young.
RISES, YOUNG_STEPS = 3, 400
# A gain is negligible if it is under both: a slow learner's is small only against its loss.
LEAST_OF_LOSS, LEAST_OF_GAIN = 1e-3, 0.05


def new_record(outputs: np.ndarray) -> Arrays:
    """For each member: the `outputs` of the weights that it keeps, the greatest and the summed
    log-likelihood of its validations, and their losses, which are NaN once it has stopped."""
    nothing = np.full(outputs.shape[1], -np.inf)
    losses = np.empty((0, outputs.shape[1]))
    return {"outputs": outputs.copy(), "best": nothing, "total": nothing.copy(), "losses": losses}


def going(record: Arrays, outcome: Outcome, schedule: Schedule) -> list[bool]:
    """Which members should train on: those whose latest validations hold a gain on all before, or
    are still falling. A slow learner's loss may rise for a while after an early low."""
    is_trained = np.array([point.step > UNTRAINED_STEPS for point in outcome.curve])
    losses = record["losses"][is_trained]
    window = min(max(len(losses) // 3, schedule.first_patience), schedule.patience)
    goes_on = np.ones(len(outcome.member_steps), bool)
    if outcome.steps >= YOUNG_STEPS and len(losses) > RISES:
        goes_on &= ~_overfits(record, losses)
    if outcome.steps >= schedule.fewest_steps and len(losses) > window:
        before, latest = losses[:-window].min(0), losses[-window:].min(0)
        gains = np.maximum(before - latest, losses[-1 - (window + 1) // 2] - losses[-1])
        least = np.minimum(LEAST_OF_LOSS * before, LEAST_OF_GAIN * np.ptp(record["losses"], 0))
        goes_on &= gains > least
    return (goes_on & np.isfinite(record["losses"][-1])).tolist()


def _overfits(record: Arrays, losses: np.ndarray) -> np.ndarray:
    """Whether each member's loss keeps rising, and is by now too high to earn its weights a share.
    On a large source, patience would take most of an epoch to say so."""
    behind = _likelihood(record, losses[-1]) - _likelihood(record, losses.min(0))
    return (np.diff(losses[-1 - RISES :], axis=0) > 0).all(0) & (behind < np.log(LEAST_SHARE))


def _likelihood(record: Arrays, loss: float | np.ndarray) -> np.ndarray:
    """The logarithm, over all validation rows."""
    return -len(record["outputs"]) / 2 * np.log(np.maximum(loss, 1e-12))


def share_of_step(
    record: Arrays, outcome: Outcome, member: int, loss: float, graded: Outcome | None
) -> float:
    """How much of what the `member` keeps should now be its current weights, which have this
    validation `loss`. It notes them in the `record` and the `outcome`.

    A few hundred rows cannot tell the best step from its neighbours. So a member keeps a mean of
    its weights at all validations, each by its likelihood. With many rows that is the best one.
    A refit has no rows to go by, and stops at the step that was best when it was `graded`.
    """
    likelihood = _likelihood(record, loss)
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
