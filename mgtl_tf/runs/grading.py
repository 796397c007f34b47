"""Combines the members of trained methods on the validation rows, and grades the result."""

from collections.abc import Mapping, Sequence
from functools import cached_property

import keras
import numpy as np
import tensorflow as tf

from mgtl_tf.methods.baselines.target_only import TargetOnly
from mgtl_tf.models.cross_encoder import BlendedEncoders
from mgtl_tf.models.members import Ensemble
from mgtl_tf.models.outputs import Output
from mgtl_tf.objectives.calibration import Calibration, member_shares
from mgtl_tf.training.loop import Trainer

TARGET_ALONE = 0.25  # its share before validation speaks; that of all source rows is 0


class Blend:
    """The members of some `trainers`' methods, each with a share that the validation rows decide.
    A method with no ensemble is one member."""

    def __init__(self, trainers: Sequence[Trainer]) -> None:
        self.trainers, self.data = trainers, trainers[0].method.data
        # Each member's method, and its name in that method's ensemble.
        self.members = [
            (trainer, name)
            for trainer in trainers
            for name in (trainer.ensemble.members if trainer.ensemble else [""])
        ]

    @cached_property
    def shares(self) -> np.ndarray:
        usual = {TargetOnly.name: TARGET_ALONE, self.trainers[0].method.name: 1 - TARGET_ALONE}
        prior = np.array([usual.get(trainer.method.name, 0) for trainer, _ in self.members])
        objective, rows = self.data.objective, self.data.validation
        return member_shares(objective, rows, self._held_out, prior / prior.sum())

    @property
    def shares_by_method(self) -> dict[str, dict[str, float]]:
        """Those above 0."""
        found: dict[str, dict[str, float]] = {}
        for (trainer, name), share in zip(self.members, self.shares.tolist(), strict=True):
            if share:
                found.setdefault(trainer.method.name, {})[name] = share
        return found

    @cached_property
    def predictor(self) -> keras.Model:
        pairs = zip(self.members, self.shares.tolist(), strict=True)
        used = {member: share for member, share in pairs if share}
        members, shares = {}, {}
        for (trainer, name), share in used.items():
            if trainer.ensemble:
                key = f"{trainer.method.name}.{name}"
                members[key], shares[key] = trainer.ensemble.members[name], share
        if members:
            return Ensemble(members, shares)
        first, *others = (trainer.method for trainer, _ in used)
        if not others:
            return first.predictor
        own, other = first.cross_encoder, others[0].cross_encoder
        assert own and other
        frozen = sum(not block.trainable for block in own.bert.blocks)
        return BlendedEncoders(own, other, next(iter(used.values())), frozen)

    @cached_property
    def calibration(self) -> Calibration:
        return self.trainers[0].validator.calibration(self._mixed(self._held_out))

    @cached_property
    def output_layer(self) -> Output:
        return self.data.objective.output_layer(self.calibration)

    def predictions(self, ids: tf.Tensor) -> dict[str, tf.Tensor]:
        """The columns that `predict` adds."""
        return self.output_layer(self.predictor(ids))

    def uncalibrated(self, ids: np.ndarray) -> np.ndarray:
        total = 0
        for trainer in self.trainers:
            shares = self.shares[[own is trainer for own, _ in self.members]]
            if shares.any():
                total += np.einsum("rmo,m->ro", trainer.by_member(ids), np.float32(shares))
        return np.asarray(total)

    def outputs(self, ids: np.ndarray) -> np.ndarray:
        """Calibrated: [rows, outputs]."""
        return self.calibration.apply(self.uncalibrated(ids))

    @cached_property
    def validation_outputs(self) -> np.ndarray:
        """Each row's are from the towers that have not trained on it."""
        return self.calibration.apply(self._mixed(self._held_out))

    @cached_property
    def test_outputs(self) -> np.ndarray:
        by_member = np.concatenate([trainer.on_test for trainer in self.trainers], 1)
        return self.calibration.apply(self._mixed(by_member))

    def grades(self) -> dict[str, dict[str, float]]:
        data = self.data
        return {
            "validation": data.objective.evaluate(data.validation, self.validation_outputs),
            "test": data.objective.evaluate(data.test, self.test_outputs),
        }

    def is_worse_than(self, other: Blend, errors: float) -> bool:
        """On validation: worse by so many standard `errors` in loss or in score, and no better in
        the other."""
        objective, rows, harms = self.data.objective, self.data.validation, []
        for metric in (objective.loss_metric, objective.score_metric):
            gap = objective.difference(
                metric, rows, self.validation_outputs, other.validation_outputs
            )
            harms.append((-gap.value if metric.higher_is_better else gap.value, gap.error))
        return all(harm >= 0 for harm, _ in harms) and any(h > errors * e for h, e in harms)

    def like(self, graded: Blend, shares: Mapping[str, Mapping[str, float]]) -> Blend:
        """Takes the calibration and the `shares` of `graded`: a refit has no rows to fit them."""
        vars(self)["calibration"] = graded.calibration
        vars(self)["shares"] = np.array(
            [shares[trainer.method.name].get(name, 0.0) for trainer, name in self.members]
        )
        return self

    @property
    def _held_out(self) -> np.ndarray:
        return np.concatenate([trainer.on_validation for trainer in self.trainers], 1)

    def _mixed(self, by_member: np.ndarray) -> np.ndarray:
        return np.einsum("rmo,m->ro", by_member, np.float32(self.shares))
