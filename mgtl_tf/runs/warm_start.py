"""Stores a run's transfer model, so that a later run can start from it."""

import hashlib
import json
import zipfile
from dataclasses import replace
from pathlib import Path

import numpy as np

from mgtl_tf.atomic import publishing
from mgtl_tf.data.features.encoder import Encoder
from mgtl_tf.data.schema import trained
from mgtl_tf.data.store.dataset import Data
from mgtl_tf.errors import UserError
from mgtl_tf.models.embeddings import Arrangement
from mgtl_tf.models.tower import Tower
from mgtl_tf.models.transfer import Networks, TransferModel
from mgtl_tf.runs import migrations
from mgtl_tf.runs.folder import RunFolder


def store(path: Path, data: Data, model: TransferModel) -> None:
    with publishing(path) as draft:
        draft.mkdir()
        (draft / "encoder.json").write_text(json.dumps(data.encoder.to_json()), encoding="utf-8")
        np.savez(draft / "weights.npz", *(weight.numpy() for weight in model.trainable_weights))
        trained.save(draft / "trained_rows.npz", data.trained)


class EarlierRun:
    def __init__(self, path: str) -> None:
        self.folder = RunFolder.finished(path)
        self.export_number = int(self.folder.export.name)
        try:
            self.encoder = migrations.encoder(self.folder)
            self.trained = migrations.trained_rows(self.folder, self.encoder)
            with np.load(self.folder.model / "weights.npz") as stored:
                self.weights = list(stored.values())
        except (OSError, ValueError, EOFError, zipfile.BadZipFile) as error:
            raise UserError(f"Cannot start from {self.folder.model}: {error}") from None
        self.fingerprint = hashlib.sha256(
            b"".join(map(np.ndarray.tobytes, self.weights))
        ).hexdigest()

    def warm(self, networks: Networks, encoder: Encoder) -> Networks:
        """Networks whose model starts from this run's weights. New ids and fields start afresh."""

        def model() -> TransferModel:
            fresh = networks.model()
            try:
                self._copy(fresh, encoder)
            except (ValueError, IndexError):
                raise UserError(
                    f"Cannot start from {self.folder.path}: its model has other layer sizes or "
                    f"another number of sources. See {self.folder.config}."
                ) from None
            return fresh

        return replace(networks, model=model)

    def _copy(self, model: TransferModel, encoder: Encoder) -> None:
        old, new, stored = self.encoder.layout, encoder.layout, list(self.weights)
        places = {(type(field), field.name): at for at, field in enumerate(self.encoder.fields)}
        # Each kept field's place now, and its place then.
        fields = enumerate((type(field), field.name) for field in encoder.fields)
        kept = {at: places[field] for at, field in fields if field in places}
        kept = {0: 0} if encoder.one_vocabulary else kept
        first = model.encoder.first if isinstance(model.encoder, Tower) else None
        for variable in model.trainable_weights:
            value = variable.numpy()
            if first and variable is first.pooled:
                self._copy_first_layer(model, stored, kept)
                continue
            if first and variable is first.folded:
                continue
            earlier = stored.pop(0)
            from_axis = int(variable.name in ("table", "steps"))  # whose first axis is by field
            if earlier.shape[from_axis:] != value.shape[from_axis:]:
                raise ValueError
            if variable.name == "table":
                for now, then in kept.items():
                    value[new.ids_of(now)][: old.sizes[then]] = earlier[old.ids_of(then)]
            elif variable.name == "steps":
                value[list(kept)] = earlier[list(kept.values())]
            else:
                value = earlier
            variable.assign(value)
        if stored:
            raise ValueError

    def _copy_first_layer(self, model: TransferModel, stored: list[np.ndarray], kept: dict) -> None:
        """Its weights are a block per field. A new field's are small, so as to upset little."""
        first, width = model.encoder.first, model.embeddings.width
        then, now = (
            Arrangement(self.encoder.layout, width),
            Arrangement(model.embeddings.layout, width),
        )
        units, blocks = first.bias.shape[0], dict[int, np.ndarray]()
        for fields in filter(len, (then.pooled, then.folded)):
            blocks |= dict(
                zip(fields, stored.pop(0).reshape(len(fields), width, units), strict=True)
            )
        for variable, fields in ((first.pooled, now.pooled), (first.folded, now.folded)):
            if len(fields):
                fresh = zip(
                    fields, variable.numpy().reshape(len(fields), width, units), strict=True
                )
                value = [
                    blocks[kept[field]] if field in kept else block / 4 for field, block in fresh
                ]
                variable.assign(np.reshape(value, variable.shape))
