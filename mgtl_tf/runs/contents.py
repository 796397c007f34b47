"""Reads what a run folder holds, in today's format. `migrations.py` extends it to older ones."""

import json
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

import keras
import numpy as np

from mgtl_tf.data.features.preprocessor import Preprocessor
from mgtl_tf.data.io.inputs import Reading
from mgtl_tf.data.schema import trained
from mgtl_tf.data.schema.trained import TrainedRows
from mgtl_tf.data.store.dataset import Data, Rules
from mgtl_tf.errors import UserError
from mgtl_tf.models.preprocessing import ExportLayer, on_raw_columns, raw_model
from mgtl_tf.models.state import state
from mgtl_tf.models.transfer import TransferModel
from mgtl_tf.runs.folder import RunFolder
from mgtl_tf.runs.identity import Identity
from mgtl_tf.runtime import seeded, tidy_logging
from mgtl_tf.serving.scoring import Scorer
from mgtl_tf.training.checkpoints import Arrays

if TYPE_CHECKING:
    from mgtl_tf.runs.config import Config


class Contents:
    has_no_ensemble = False  # if so, the run carries on as the one tower that it has weights for

    def __init__(self, folder: RunFolder) -> None:
        self.folder = folder

    # What a run writes as it begins, and needs to resume.

    def config_text(self) -> str:
        return self.folder.config.read_text(encoding="utf-8-sig")

    def changes(self, config: Config, fingerprints: dict[str, str]) -> list[str]:
        """How a run of this config on this data would differ from the folder's."""
        stored = self.folder.read_identity()
        before = Identity(stored.get("settings", {}), stored.get("data", {}))
        return before.changes_to(Identity(config.values, fingerprints))

    @staticmethod
    def rules(rules: Rules) -> Rules:
        """By which to prepare the data again."""
        return rules

    # What it writes when it is finished.

    def metrics(self) -> dict[str, Any]:
        return self.folder.read_metrics()

    def export(self) -> Path:
        """The run's own, even if later ones have been copied beside it for a server."""
        numbered = sorted(int(p.name) for p in self.folder.exports.glob("*") if p.name.isdigit())
        if not numbered:
            raise UserError(f"There is no export in {self.folder.exports}.")
        own = self.metrics()["export"]
        return self.folder.exports / str(own if own in numbered else numbered[-1])

    def scorer(self, export: Path) -> Scorer:
        return Scorer(export)

    def preprocessor(self) -> Preprocessor:
        return Preprocessor.from_json(self._json("encoder.json"))

    def trained_rows(self, reading: Reading) -> list[TrainedRows] | None:
        """None if that cannot be known. `reading` is for the run's target."""
        return trained.load(self.folder.model / "trained_rows.npz")

    def weights(self) -> Arrays:
        """The state of the delivered predictor."""
        with np.load(self.folder.model / "weights.npz") as stored:
            return dict(stored)

    def named(self, weights: Arrays, like: TransferModel) -> Arrays:
        """Those `weights` under today's names, given a model of the same sizes."""
        return weights

    def keras_model(self) -> keras.Model:
        """From raw columns to predictions."""
        # It fails for a user's encoder whose class or function Keras cannot find.
        with suppress(OSError, TypeError, ValueError), seeded(0):
            predictor, output = map(
                keras.saving.deserialize_keras_object, self._json("layers.json")
            )
            weights = self.weights()
            for name, variable in state({"": predictor}).items():
                variable.assign(weights[name])
            return on_raw_columns(self.preprocessor(), predictor, output)
        return self.wrapped_export()

    @tidy_logging()
    def wrapped_export(self) -> keras.Model:
        """A model whose one layer is the export."""
        layer = ExportLayer(str(self.export().absolute()), call_endpoint="serving_default")
        return raw_model(list(self.scorer(self.export()).columns.values()), layer)

    def _json(self, name: str) -> Any:
        return json.loads((self.folder.model / name).read_bytes())


def store_model(folder: Path, data: Data, predictor: keras.Model, output: keras.Layer) -> None:
    """Writes what `Contents` reads back from a run's model/."""
    (folder / "encoder.json").write_text(json.dumps(data.preprocessor.to_json()), encoding="utf-8")
    np.savez(folder / "weights.npz", **{k: v.value for k, v in state({"": predictor}).items()})
    trained.save(folder / "trained_rows.npz", data.trained)
    with suppress(NotImplementedError, TypeError, ValueError):  # a user's layer may have no config
        layers = json.dumps(keras.saving.serialize_keras_object([predictor, output]))
        (folder / "layers.json").write_text(layers, encoding="utf-8")
