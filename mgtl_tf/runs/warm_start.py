"""Stores a run's transfer model, so that a later run can start from it."""

import hashlib
from dataclasses import replace
from pathlib import Path

import numpy as np

from mgtl_tf.atomic import publishing
from mgtl_tf.data.features.encoder import Encoder
from mgtl_tf.errors import UserError
from mgtl_tf.models.transfer import Networks, TransferModel
from mgtl_tf.runs.folder import RunFolder


def store(path: Path, encoder: Encoder, model: TransferModel) -> None:
    with publishing(path) as draft:
        draft.mkdir()
        encoder.save(draft / "encoder.json")
        np.savez(draft / "weights.npz", *(weight.numpy() for weight in model.trainable_weights))


class EarlierRun:
    def __init__(self, path: str) -> None:
        self.folder = RunFolder.finished(path)
        self.encoder = Encoder.load(self.folder.model / "encoder.json")
        self.export_number = int(self.folder.latest_export.name)
        with np.load(self.folder.model / "weights.npz") as stored:
            self.weights = list(stored.values())
        self.fingerprint = hashlib.sha256(
            b"".join(map(np.ndarray.tobytes, self.weights))
        ).hexdigest()

    def warm(self, networks: Networks, encoder: Encoder) -> Networks:
        """Networks whose model starts from this run's weights. New ids start afresh."""
        old, new = self.encoder.layout, encoder.layout

        def model() -> TransferModel:
            fresh = networks.model()
            if len(fresh.trainable_weights) != len(self.weights):
                raise self._mismatch()
            for variable, value in zip(fresh.trainable_weights, self.weights, strict=True):
                if variable.name == "table" and variable.shape[1:] == value.shape[1:]:
                    value, rows = variable.numpy(), value
                    for field, size in enumerate(old.sizes):
                        value[new.ids_of(field)][:size] = rows[old.ids_of(field)]
                if variable.shape != value.shape:
                    raise self._mismatch()
                variable.assign(value)
            return fresh

        return replace(networks, model=model)

    def _mismatch(self) -> UserError:
        return UserError(
            f"Cannot start from {self.folder.path}: its model has other layer sizes or another "
            f"number of sources. See {self.folder.config}."
        )
