"""All that knows of run folders in older formats.

Format 3 had no ensemble, and held any target in memory. Format 2 also stored weights by their
position, not their name, and a run's identity as gin's own text. All its labels were binary.

Format 1 did the same. It also had its vocabulary in plain text, kept no
record of the rows it trained on, cut by the rows' places in the file, and knew fewer column kinds.
"""

import ast
import json
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import keras
import numpy as np
import tensorflow as tf

from mgtl_tf.data.features import forms
from mgtl_tf.data.features.drift import Usual
from mgtl_tf.data.features.layout import Layout
from mgtl_tf.data.features.preprocessor import Preprocessor
from mgtl_tf.data.features.vocabulary import keys_of
from mgtl_tf.data.io.inputs import Reading
from mgtl_tf.data.schema import cells
from mgtl_tf.data.schema.column import PADDING, Column, Kind, Raw
from mgtl_tf.data.schema.inference import Columns
from mgtl_tf.data.schema.labels import Labels
from mgtl_tf.data.schema.sample import Drawn
from mgtl_tf.data.schema.splits import TEST, TRAIN, VALIDATION, Candidates, Split
from mgtl_tf.data.schema.strings import Strings
from mgtl_tf.data.schema.trained import TrainedRows
from mgtl_tf.data.store import excerpt
from mgtl_tf.data.store.dataset import Rules
from mgtl_tf.data.store.reader import Cleaner
from mgtl_tf.data.store.target import Target
from mgtl_tf.errors import UserError
from mgtl_tf.methods.base import Method, Phase
from mgtl_tf.models.dam import DecomposableAttention
from mgtl_tf.models.fast.folding import folding_pays
from mgtl_tf.models.state import learnt_state, state
from mgtl_tf.models.tower import Tower
from mgtl_tf.models.transfer import TransferModel
from mgtl_tf.runs.contents import Contents
from mgtl_tf.runs.folder import FORMAT_VERSION, RunFolder
from mgtl_tf.runs.identity import Identity
from mgtl_tf.serving.scoring import BATCH_ROWS, Scorer, Scores
from mgtl_tf.threads import in_batches
from mgtl_tf.training import checkpoints
from mgtl_tf.training.checkpoints import Arrays, Checkpoint

if TYPE_CHECKING:
    from mgtl_tf.runs.config import Config

# Settings that later formats added, with the values that older runs had in effect.
NO_REFIT = {"Settings.refit": "False"}
ADDED = NO_REFIT | {
    "Settings.objective": "'binary'",
    "Recipe.optimizer": "@LazyAdam",
    "Recipe.weight_decay": "0.0",
}
REMOVED = r"(?m)^(\w+/)*(Game\.blind_spot|Rec\.selector_l2) = .*$"
# Format 1's defaults, which its files spell out, and what stands for each today.
FIRST_DEFAULTS = {
    ("Csv.skip_rows", "0"): "None",
    ("Csv.decimal_comma", "False"): "None",
    ("Csv.encoding", "'utf-8'"): "None",
    ("Csv.quote", "'\"'"): "None",
    ("Report.example_rows", "5"): "0",
}


def as_begun(folder: RunFolder) -> Contents:
    """For what the run wrote as it began. It may have been finished in a later format."""
    return FORMATS[first_format(folder)](folder)


def first_format(folder: RunFolder) -> int:
    identity = folder.read_identity()
    return identity.get("format_version", 1) if identity else FORMAT_VERSION


def as_finished(folder: RunFolder) -> Contents:
    return FORMATS[folder.read_metrics()["format_version"]](folder)


def unfinished_folder(prefix: str, config: Config, data: dict[str, str]) -> RunFolder | None:
    """This run's default folder, if an older format began it: they named it by another hash."""
    for folder in map(RunFolder, sorted(Path("runs").glob(f"{prefix}-??????"))):
        if folder.has_work and not folder.metrics.exists():
            with suppress(UserError):  # a folder that is damaged, or newer
                contents = as_begun(folder)
                if isinstance(contents, _Format3) and not contents.changes(config, data):
                    return folder
    return None


def load_checkpoint(path: Path, method: Method) -> Checkpoint | None:
    """None if training has to begin anew: format 1 misread some columns, and weights that were
    made for such a reading are of no use."""
    checkpoint = checkpoints.load(path)
    if "0" not in checkpoint.groups["method"]:
        return checkpoint
    stored, wanted = checkpoint.groups["method"].values(), list(_old_order(method))
    if [one.size for one in stored][: len(wanted)] != [np.prod(one.shape) for one in wanted]:
        path.replace(path.with_suffix(".format1"))
        method.data.notes.append(f"A column is now read otherwise, so {method.name} began anew.")
        return None
    return _Positional(checkpoint.progress, checkpoint.groups)


def result_settings(path: Path, config: Config) -> Mapping[str, str]:
    """The settings of one of `compare`'s stored results, as far as `config` has them too."""
    stored = json.loads(path.read_bytes())
    if "format_version" in stored:
        return NO_REFIT | stored["settings"]
    return _settings(stored, _repairs(stored), config)


def result_outputs(stored: Mapping[str, np.ndarray]) -> np.ndarray:
    return stored["outputs"] if "outputs" in stored else stored["logits"][:, None]


class _Format3(Contents):
    has_no_ensemble = True

    @staticmethod
    def rules(rules: Rules) -> Rules:
        """The same rows have to be held out, however large the target is."""
        return replace(rules, excerpt_rows=np.inf, validation_rows=np.inf)

    def changes(self, config: Config, fingerprints: dict[str, str]) -> list[str]:
        stored = self.folder.read_identity()
        before = Identity(stored["settings"] | NO_REFIT, stored["data"])
        return before.changes_to(Identity(config.without_ensemble().values, fingerprints))

    def metrics(self) -> dict[str, Any]:
        return {"refit": False, "verdict": None} | super().metrics()


class _Format2(_Format3):
    def config_text(self) -> str:
        text = re.sub(REMOVED, "", super().config_text())
        stored = dict(re.findall(r"(?m)^(\S+) = (.*)$", text))
        return text + "".join(f"\n{k} = {v}" for k, v in self.repairs(stored).items())

    def changes(self, config: Config, fingerprints: dict[str, str]) -> list[str]:
        identity, config = self.folder.read_identity(), config.without_ensemble()
        stored = identity.get("all", {})
        before = Identity(_settings(stored, self.repairs(stored), config), identity["data"])
        return before.changes_to(Identity(config.values, fingerprints))

    def repairs(self, stored: Mapping[str, str]) -> dict[str, str]:
        return _repairs(stored)

    def metrics(self) -> dict[str, Any]:
        added: dict[str, Any] = {"objective": "binary", "classes": [], "rules": []}
        return added | dict.fromkeys(["export", "domain", "verdict_by_source"]) | super().metrics()

    def scorer(self, export: Path) -> Scorer:
        return _SecondScorer(export)

    def named(self, weights: Arrays, like: TransferModel) -> Arrays:
        """They are the transfer model's trainable weights."""
        names = {id(variable): name for name, variable in state({"model": like}).items()}
        order = [names[id(variable)] for variable in like.trainable_weights]
        if isinstance(like.backbone, Tower):
            first = [at for at, name in enumerate(order) if "/backbone/first/" in name]
            was_folded = folding_pays(self._layout, like.embeddings.table.shape[1])
            order[first[0] : first[-1] + 1] = [
                f"model/backbone/first/{n}" for n in range(2 + was_folded)
            ]
        current = {
            name: variable.numpy()
            for name, variable in learnt_state({"model": like}).items()
            if not variable.trainable
        }
        return current | dict(zip(order, weights.values(), strict=True))

    @cached_property
    def _layout(self) -> Layout:
        return self.preprocessor().layout

    def keras_model(self) -> keras.Model:
        return self.wrapped_export()


class _Format1(_Format2):
    def changes(self, config: Config, fingerprints: dict[str, str]) -> list[str]:
        """Its fingerprints left out partitions, columns' names and the user's encoder."""
        own = {k: re.sub(r":\w+", "", one) for k, one in fingerprints.items() if k != "encoder"}
        return super().changes(config, own)

    def repairs(self, stored: Mapping[str, str]) -> dict[str, str]:
        found = {k: FIRST_DEFAULTS.get((k.rpartition("/")[2], v)) for k, v in stored.items()}
        return _repairs(stored) | {name: value for name, value in found.items() if value}

    @staticmethod
    def rules(rules: Rules) -> Rules:
        """The rows have to be cut and encoded as they were, or the weights would not fit."""
        columns, split = _FirstColumns(**vars(rules.columns)), _FirstSplit(**vars(rules.split))
        return replace(_Format2.rules(rules), columns=columns, split=split, fits_everything=True)

    def scorer(self, export: Path) -> Scorer:
        return _FirstScorer(export, self)

    def preprocessor(self) -> Preprocessor:
        stored = self._json("encoder.json")
        columns = {column["name"]: column for column in stored["columns"]}
        for field in (field for field in stored["fields"] if "values" in field):
            keys = keys_of(field.pop("values"))
            # Two spellings that are now one value keep their two places; the first is used.
            first = {key: place for place, key in reversed(list(enumerate(keys)))}
            field["keys"] = [key if first[key] == at else -1 - at for at, key in enumerate(keys)]
            columns[field["column"]] |= {
                "fold_case": field.pop("fold_case"),
                "max_items": field.get("slots", 1),
                "words": {"Items": PADDING, "Words": cells.MISSING[1:]}.get(field["type"], ()),
            }
        return Preprocessor.from_json(stored)

    def trained_rows(self, reading: Reading) -> list[TrainedRows] | None:
        """They are worked out from the run's target, unless that has changed or gone."""
        from mgtl_tf.objectives import Binary  # scoring does without its slow imports

        identity = self.folder.read_identity()

        def stored(kind: type) -> dict[str, Any]:
            return {
                k: ast.literal_eval(identity["all"][f"{kind.__name__}.{k}"]) for k in asdict(kind())
            }

        found = re.search(r"(?m)^inputs\.target =[\s\\]*('.*'|\".*\")$", self.config_text())
        try:
            table = reading.table(ast.literal_eval(found[1]), "target") if found else None
            if table is None or table.fingerprint() != identity["data"].get("target"):
                return None
            chunks = excerpt.load(table).chunks
            labels = Binary.of(
                Labels(**stored(Labels)), chunks, [Drawn(table, chunks, 0)], Columns()
            )
            cleaner = Cleaner(self.preprocessor().columns)
            target = Target({TRAIN: (table, chunks)}, cleaner, labels, Split(), None)
        except UserError:
            return None
        split = _FirstSplit(**stored(Split))
        if not split.column and identity["all"].get("inputs.target_filter", "None") == "None":
            roles = {"validation": VALIDATION, "test": TEST}
            wanted = [part for role, part in roles.items() if role not in identity["data"]]
            target.parts = split.cut(
                Candidates(target.labels, target.labels, target.labels, None), wanted
            )
        return target.record([])


FORMATS: dict[int, type[Contents]] = {
    1: _Format1,
    2: _Format2,
    3: _Format3,
    FORMAT_VERSION: Contents,
}


def _repairs(stored: Mapping[str, str]) -> dict[str, str]:
    """Bindings that make the `stored` ones mean today what they meant then. Some had no effect,
    and now take effect or are refused."""
    is_paper = stored.get("Game.policy") == "@Published()"
    idle: dict[str, str] = {}
    if stored.get("Game.retrain") == "False":
        idle |= {"Game.epochs": "1.0", "Game.max_steps": "300"}
    # The shipped files' number of epochs had a floor of 300 steps, and gave way to `max_steps`.
    is_shipped = stored.get("Recipe.max_epochs") == ("10" if is_paper else "20")
    if is_shipped or stored.get("Recipe.max_steps", "None") != "None":
        idle["Recipe.max_epochs"] = "None"
    return ADDED | idle


def _settings(
    stored: Mapping[str, str], repairs: Mapping[str, str], config: Config
) -> dict[str, str]:
    """gin's text as a config's values. A setting that it lacks had its default. One that `config`
    has either as `stored` or as repaired is unchanged."""
    settings = dict(config.values)
    for name, value in config.values.items():
        *scopes, plain = name.split("/")
        names = ["/".join([*scopes[:depth], plain]) for depth in range(len(scopes), -1, -1)]
        old = [next((one[n] for n in names if n in one), None) for one in (stored, repairs)]
        texts = [text for text in old if text] or [value if name in config.unbound else "unset"]
        if not any(text[0] == "%" or _value(text) == _value(value) for text in texts):
            settings[name] = texts[0]
    return settings


def _value(text: str) -> Any:
    try:
        return json.loads(json.dumps(ast.literal_eval(text)))  # with lists for tuples
    except ValueError, SyntaxError:
        return text


def _old_order(method: Method) -> Iterator[keras.Variable]:
    """The variables as positional checkpoints list them. Those of `mgtl` have no findings, and may
    end in a variable that it no longer has."""
    predictor, backbone = method.predictor, method.model.backbone
    tracked = [part for part in method.parts.values() if part is not method.findings]
    parts = [*predictor.layers, predictor, *tf.nest.flatten(tracked)]
    seen = set(
        map(id, backbone.dropout.variables if isinstance(backbone, DecomposableAttention) else ())
    )
    for part in parts:
        for variable in (
            part.variables if isinstance(part, keras.Layer) else state({"": part}).values()
        ):
            if id(variable) not in seen:
                seen.add(id(variable))
                yield variable


class _Positional(Checkpoint):
    def arrays(self, method: Method, phase: Phase | None) -> dict[str, Arrays]:
        names = {id(variable): name for name, variable in method.state.items()}

        def named(group: str, variables: Any) -> Arrays:
            pairs = zip(variables, self.groups[group].values(), strict=False)
            return current | {names[id(v)]: value.reshape(v.shape) for v, value in pairs}

        current = {name: variable.numpy() for name, variable in method.state.items()}
        groups = {"method": (current := named("method", _old_order(method)))}
        if phase:
            trained = [weight for learner in phase.learners for weight in learner.weights]
            groups["best"] = named("best", trained)
            groups["average"] = named("avg", trained) if "avg" in self.groups else {}
            # The slots of the findings' weight are the last, and are new.
            slots = zip(phase.optimizer_state.items(), self.groups["slots"].values(), strict=False)
            groups["optimizers"] = {k: slot.numpy() for k, slot in phase.optimizer_state.items()}
            # The first release had a second moment for each column of a wide table.
            groups["optimizers"] |= {
                name: value if value.shape == tuple(slot.shape) else value.mean(1, keepdims=True)
                for (name, slot), value in slots
            }
        return groups


class _FirstColumns(Columns):
    def column(self, name: str, inputs: Sequence[Drawn], kind: Kind | None = None) -> Column:
        column = super().column(name, inputs, kind)
        if column.kind in ("text", "vector"):
            column = super().column(name, inputs, "category" if column.kind == "text" else "list")
        return replace(column, words=PADDING * (column.kind == "list"), boolean=False)


class _FirstSplit(Split):
    def cut(self, rows: Candidates, wanted: Sequence[int]) -> np.ndarray:
        rng, order = np.random.default_rng(self.seed), rows.by
        if order is None:
            order = rng.permutation(len(rows.keys))
        elif self.group_column:
            groups = tf.unique(order).idx.numpy()
            order = rng.permutation(groups.max() + 1)[groups]
        cuts = np.round(len(order) * (1 - self.share * np.arange(len(wanted), 0, -1)))
        return np.array([TRAIN, *wanted])[np.digitize(np.searchsorted(np.sort(order), order), cuts)]


class _SecondScorer(Scorer):
    """Its export has one output, which its network gives bare."""

    @property
    def outputs(self) -> list[str]:
        return [self.description["output"]]

    def forward(self, ids: Any) -> Scores:
        return dict.fromkeys(
            self.outputs, in_batches(self._model.network, ids, BATCH_ROWS, threads=0)
        )


class _FirstScorer(_SecondScorer):
    """Its graph takes lists that are clean already, and counts nothing. The oldest of these
    exports have their signatures alone."""

    def __init__(self, path: Path, contents: Contents) -> None:
        super().__init__(path)
        if contents.folder.model.exists() and hasattr(self._model, "network"):
            stored = contents.preprocessor()
            no_rows = np.zeros((0, sum(stored.layout.slots)), np.int32)
            self.usual = [Usual.of(column, stored, no_rows) for column in stored.columns]

    def encode(self, raw: Raw) -> tuple[Any, Mapping[str, Any]]:
        lists = {c.name: c for c in self.columns.values() if c.kind == "list"}
        raw = {name: _filled(one) if name in lists else one for name, one in raw.items()}
        cut = {n: np.sum(raw[n].lengths > column.max_items) for n, column in lists.items()}
        if not hasattr(self._model, "network"):
            return {name: forms.to_tensor(c, raw[c.name]) for name, c in self.columns.items()}, cut
        return self._model.encode(*tf.nest.flatten(list(raw.values()))).numpy(), cut

    def forward(self, ids: Any) -> Scores:
        if hasattr(self._model, "network"):
            return super().forward(ids)

        def serve(rows: np.ndarray) -> Scores:
            return self.serve({name: tf.gather(one, rows) for name, one in ids.items()})

        return in_batches(serve, np.arange(len(next(iter(ids.values())))), BATCH_ROWS, threads=0)


def _filled(lists: Strings) -> Strings:
    """Without empty items, and with a lone `NA` as no item."""
    is_missing = tf.strings.regex_full_match(lists.distinct, cells.any_of(cells.MISSING))
    is_lone = tf.gather(lists.lengths, lists.rows) == 1
    return lists.only((lists.items != "") & ~(is_lone & tf.gather(is_missing, lists.places)))
