"""Starts a run from the model that an earlier one delivered."""

import hashlib
import zipfile
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import keras
import numpy as np

from mgtl_tf.data.features.layout import Layout
from mgtl_tf.data.io.inputs import Reading
from mgtl_tf.data.store.context import MAX_DOMAINS
from mgtl_tf.data.store.dataset import Data
from mgtl_tf.data.store.rows import FOLDS
from mgtl_tf.errors import UserError
from mgtl_tf.methods.base import Method, Setup
from mgtl_tf.models.cross_encoder import CrossEncoder
from mgtl_tf.models.fast.folding import FoldedDense, arrangement
from mgtl_tf.models.members import Pack
from mgtl_tf.models.state import learnt_state, state
from mgtl_tf.models.tower import Tower
from mgtl_tf.models.transfer import TransferModel
from mgtl_tf.runs import migrations
from mgtl_tf.runs.folder import RunFolder
from mgtl_tf.runs.remote import local_copy
from mgtl_tf.training.checkpoints import Arrays

FIRST_LAYER = "backbone/first/"  # of a tower: its kernel is a block per field
TABLE, PLACES = "embeddings/table", "embeddings/places"
CROSSES = "crosses/"  # which not every tower has
USERS = "backbone/layer/"  # the encoder; a pack has one for each tower
UNKNOWN_ROWS = (
    "The earlier run kept no record of its training rows, and its target is no longer there. "
    "Unless the held-out rows are newer than that run, the figures flatter."
)
OTHER_LABELS = "The earlier run had another objective or other classes, so the heads start afresh."


class EarlierRun:
    def __init__(self, path: str, reading: Reading = Reading()) -> None:
        self.folder = RunFolder.finished(path)
        self.contents = migrations.as_finished(local_copy(self.folder))
        self.metrics, self.export_number = self.contents.metrics(), int(self.contents.export().name)
        try:
            self.preprocessor = self.contents.preprocessor()
            self.trained = self.contents.trained_rows(reading)
            self.weights = self.contents.weights()
        except (OSError, ValueError, EOFError, zipfile.BadZipFile) as error:
            raise UserError(f"Cannot start from {self.folder.model}: {error}") from None
        values = b"".join(map(np.ndarray.tobytes, self.weights.values()))
        self.fingerprint = hashlib.sha256(values).hexdigest()

    def notes(self, data: Data) -> list[str]:
        notes = [UNKNOWN_ROWS] if self.trained is None else []
        return notes if self._has_labels_of(data) else [*notes, OTHER_LABELS]

    def warm(self, make: Callable[[Setup], Method]) -> Callable[[Setup], Method]:
        """A maker of the method, each of whose transfer models starts from this run's. If this run
        delivered the same method, so does the rest of its predictor."""

        def warmed(setup: Setup) -> Method:
            networks = setup.networks

            def model() -> TransferModel:
                return self._copy(self._nearest(""), networks.model(), setup.data)

            def pack(member: str, _: bool) -> TransferModel:
                assert networks.pack
                made = networks.pack(member, True)  # it keeps ids that no row has now
                return self._copy(self._nearest(member), made, setup.data, networks.model())

            def cross_encoder() -> TransferModel:
                assert networks.tuning
                return self._copy("model", networks.tuning.model(), setup.data)

            if networks.tuning:
                warm = replace(networks, tuning=networks.tuning._replace(model=cross_encoder))
            else:
                warm = replace(networks, model=model, pack=pack)
            method = make(setup._replace(networks=warm))
            if method.cross_encoder:
                return method
            if method.name == self.metrics["delivered"] and self._has_labels_of(setup.data):
                self._copy_rest(method)
            return method

        return warmed

    def _nearest(self, member: str) -> str:
        """The stored model to start from. Of an ensemble it is the same member, if that was
        delivered."""
        stored = [key for key in self.metrics.get("members", ()) if "." in key]
        same = [key for key in stored if key.partition(".")[2] == member]
        return f"members/{(same or stored)[0]}" if stored else "model"

    def _has_labels_of(self, data: Data) -> bool:
        labels = data.objective.name, [name.lower() for name in data.objective.classes]
        return labels == (self.metrics["objective"], [n.lower() for n in self.metrics["classes"]])

    def _copy_rest(self, method: Method) -> None:
        stored = self.contents.named(self.weights, method.model)
        for name, variable in learnt_state({"": method.predictor}).items():
            part = getattr(method.predictor, name.partition("/")[0])
            if (
                not isinstance(part, TransferModel)
                and name in stored
                and stored[name].shape == variable.shape
            ):
                variable.assign(stored[name])
        for name, part in vars(method.predictor).items():
            is_stored = any(key.startswith(f"{name}/") for key in stored)
            if isinstance(part, TransferModel) and part is not method.model and is_stored:
                self._copy(name, part, method.data)

    def _copy(
        self, part: str, model: TransferModel, data: Data, tower: TransferModel | None = None
    ) -> TransferModel:
        """From the stored predictor's `part`. New ids and fields start afresh. For a pack, give a
        single `tower` of the same sizes too."""
        try:
            named = self.contents.named(self.weights, tower or model).items()
            stored = {k.removeprefix(f"{part}/"): v for k, v in named if k.startswith(f"{part}/")}
            if PLACES in stored:
                places = stored.pop(PLACES)
                stored[TABLE] = stored[TABLE][places] * (places > 0)[:, None]
            if isinstance(model, Pack) != part.startswith("members/"):
                stored = _packed(stored) if isinstance(model, Pack) else _first_tower(stored)
            self._assign(model, stored, data)
        except ValueError, IndexError, KeyError:
            raise UserError(
                f"Cannot start from {self.folder.path}: its model has other layer sizes or "
                f"another number of sources. See {self.folder.config}."
            ) from None
        return model

    def _assign(self, model: TransferModel, stored: Arrays, data: Data) -> None:
        old, new = self.preprocessor.layout, data.preprocessor.layout
        places = {
            (type(field), field.name): at for at, field in enumerate(self.preprocessor.fields)
        }
        fields = enumerate((type(field), field.name) for field in data.preprocessor.fields)
        # Each kept field's place now, and its place then.
        kept = {0: 0} if new.one_vocabulary else {at: places[f] for at, f in fields if f in places}
        variables, skipped = learnt_state({"": model}), []
        if not self._has_labels_of(data):
            skipped.append("heads/")
        if data.context.domains is not None or self.metrics["domain"]:
            # A log's sources come and go, so their heads start afresh.
            skipped += [f"heads/own/{n}/" for n in range(1, MAX_DOMAINS + 2)]
        if isinstance(model, CrossEncoder):
            if self.preprocessor.tokenizer != data.preprocessor.tokenizer:
                raise ValueError
            # The frozen weights too, since the others were trained on those.
            variables = {k: v for k, v in state({"": model}).items() if v.dtype == "float32"}
        elif isinstance(model.backbone, Tower):
            _copy_first_layer(model.backbone.first, stored, old, new, kept)
            skipped.append(FIRST_LAYER)
        if any(
            name not in variables and not name.startswith(tuple(skipped))
            for name in stored
            if name.startswith(("heads/", "backbone/rest/"))
        ):
            raise ValueError  # the earlier model had more layers, or more heads
        for name, variable in variables.items():
            if name.startswith(tuple(skipped)) or name.startswith(CROSSES) and name not in stored:
                continue
            value, earlier = variable.numpy(), stored[name]
            by_field = name.startswith(("embeddings/", CROSSES))  # along the first axis
            if earlier.shape[by_field:] != value.shape[by_field:]:
                raise ValueError
            if name == TABLE:
                rows = np.asarray(getattr(model.embeddings, "places", np.arange(len(value))))
                for now, then in kept.items():
                    value[rows[new.ids_of(now)][: old.sizes[then]]] = earlier[old.ids_of(then)]
            elif by_field:
                value[list(kept)] = earlier[list(kept.values())]
            variable.assign(value if by_field else earlier)


def _packed(tower: Arrays) -> Arrays:
    """The weights of a `Pack` whose towers are all this one."""
    packed = {name: np.tile(value, FOLDS) for name, value in tower.items()}
    for name in (name for name in tower if name.startswith(USERS)):
        own = name.removeprefix("backbone/")
        packed |= {f"backbone/each/{fold}/{own}": tower[name] for fold in range(FOLDS)}
    return packed


def _first_tower(pack: Arrays) -> Arrays:
    tower = {name: one[..., : one.shape[-1] // FOLDS] for name, one in pack.items() if one.ndim}
    return tower | {k.replace("/each/0/", "/"): v for k, v in pack.items() if "/each/0/" in k}


def _copy_first_layer(
    layer: keras.Layer, stored: Arrays, old: Layout, new: Layout, kept: dict[int, int]
) -> None:
    """Either layer may be the plain one or its folded twin. A new field's block is made small, so
    that it upsets little."""
    *kernels, bias = (value for name, value in stored.items() if name.startswith(FIRST_LAYER))
    *variables, own_bias = layer.weights
    before: Any = arrangement(old) if len(kernels) == 2 else [range(len(old))]
    now: Any = arrangement(new) if isinstance(layer, FoldedDense) else [range(len(new))]
    blocks: dict[int, np.ndarray] = {}
    for fields, kernel in zip(before, kernels, strict=True):
        blocks |= dict(zip(fields, kernel.reshape(len(fields), -1, len(bias)), strict=True))
    own_bias.assign(bias)
    for fields, variable in zip(now, variables, strict=True):
        fresh = zip(fields, variable.numpy().reshape(len(fields), -1, len(bias)), strict=True)
        value = [blocks[kept[field]] if field in kept else block / 4 for field, block in fresh]
        variable.assign(np.reshape(value, variable.shape))
