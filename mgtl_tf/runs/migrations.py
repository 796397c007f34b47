"""All that knows of run folders in format 1.

Such a folder has its vocabulary in plain text and no record of the rows it trained on. It was cut
by the rows' places in the file, and it knew fewer kinds of column.
"""

import ast
import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from mgtl_tf.data.features.drift import Usual
from mgtl_tf.data.features.encoder import Encoder
from mgtl_tf.data.features.vocabulary import keys_of
from mgtl_tf.data.io.inputs import as_table
from mgtl_tf.data.schema import cells, trained
from mgtl_tf.data.schema.column import PADDING, Column, Kind, Raw
from mgtl_tf.data.schema.inference import Columns
from mgtl_tf.data.schema.labels import Labels
from mgtl_tf.data.schema.sample import Drawn
from mgtl_tf.data.schema.splits import TEST, TRAIN, VALIDATION, Candidates, Split
from mgtl_tf.data.schema.strings import Strings
from mgtl_tf.data.schema.trained import TrainedRows
from mgtl_tf.data.store.dataset import Rules
from mgtl_tf.data.store.reader import Cleaner
from mgtl_tf.data.store.target import Target
from mgtl_tf.errors import UserError
from mgtl_tf.methods.base import Method
from mgtl_tf.runs.folder import RunFolder
from mgtl_tf.serving import forms
from mgtl_tf.serving.scoring import BATCH_ROWS, Scorer
from mgtl_tf.training import checkpoints

# What is now worked out from each file was then a default, which config.gin spells out.
OLD_DEFAULTS = (
    r"""(?m)^\S*Csv\.(skip_rows = 0|decimal_comma = False|encoding = 'utf-8'|quote = '"')$"""
)


def _is_first(folder: RunFolder) -> bool:
    """For a finished run. One that began in format 1 may have ended in a later one."""
    return folder.read_metrics()["format_version"] == 1


def stored_config(folder: RunFolder) -> str:
    text = folder.config.read_text(encoding="utf-8")
    return re.sub(OLD_DEFAULTS, "", text) if folder.identity().format_version == 1 else text


def encoder(folder: RunFolder) -> Encoder:
    stored = json.loads((folder.model / "encoder.json").read_bytes())
    if _is_first(folder):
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
    return Encoder.from_json(stored)


def trained_rows(folder: RunFolder, stored: Encoder) -> list[TrainedRows] | None:
    """None if that cannot be known: a run in format 1 whose target has changed or gone."""
    if not _is_first(folder):
        return trained.load(folder.model / "trained_rows.npz")
    identity = folder.identity()
    found = re.search(r"(?m)^inputs\.target =[\s\\]*('.*'|\".*\")$", stored_config(folder))
    try:
        table = as_table(ast.literal_eval(found[1]), "target") if found else None
        if table is None or table.fingerprint() != identity.data.get("target"):
            return None
        given = {TRAIN: (table, [chunk for chunk in table.chunks() if len(chunk)])}
        target = Target(given, Cleaner(stored.columns), Labels(), Split(), None)
    except UserError:
        return None
    settings = {name: ast.literal_eval(identity.all[f"Split.{name}"]) for name in asdict(Split())}
    is_filtered = identity.all.get("inputs.target_filter", "None") != "None"
    if not (settings["time_column"] or settings["group_column"] or is_filtered):
        roles = {"validation": VALIDATION, "test": TEST}
        wanted = [part for role, part in roles.items() if role not in identity.data]
        rows = Candidates(target.labels, target.labels, target.labels, None)
        target.parts = _FirstSplit(**settings).cut(rows, wanted)
    return target.record([])


def scorer(folder: RunFolder, path: Path) -> Scorer:
    return _FirstScorer(path, folder) if _is_first(folder) else Scorer(path)


def fingerprints(folder: RunFolder, current: Mapping[str, str]) -> Mapping[str, str]:
    """As the folder has them."""
    return _first_fingerprints(current) if is_resuming_first(folder) else current


def default_folder(prefix: str, current: Mapping[str, str]) -> RunFolder:
    first = RunFolder.named_after(prefix, _first_fingerprints(current))
    if is_resuming_first(first) and not first.metrics.exists():
        return first
    return RunFolder.named_after(prefix, current)


def is_resuming_first(folder: RunFolder) -> bool:
    return folder.has_work and folder.identity().format_version == 1


def first_rules(rules: Rules) -> Rules:
    """To resume, the rows have to be cut and encoded as they were, or the weights would not fit."""
    columns, split = _FirstColumns(**vars(rules.columns)), _FirstSplit(**vars(rules.split))
    return replace(rules, columns=columns, split=split, trained=(), fits_everything=True)


def set_aside_misfit(path: Path, method: Method) -> bool:
    """Format 1 misread some columns. Weights that were made for such a reading are of no use."""
    if not path.exists():
        return False
    stored = [values.shape for values in checkpoints.load(path)[1]["method"]]
    if stored == [tuple(variable.shape) for variable in method.variables]:
        return False
    path.replace(path.with_suffix(".format1"))
    return True


def _first_fingerprints(current: Mapping[str, str]) -> dict[str, str]:
    return {role: re.sub(r":\w+", "", one) for role, one in current.items() if role != "encoder"}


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


class _FirstScorer(Scorer):
    """Its graph takes lists that are clean already, and counts nothing. The oldest of these
    exports have their signatures alone."""

    def __init__(self, path: Path, folder: RunFolder) -> None:
        super().__init__(path)
        if folder.model.exists() and hasattr(self._model, "network"):
            stored = encoder(folder)
            no_rows = np.zeros((0, sum(stored.layout.slots)), np.int32)
            self.usual = [Usual.of(column, stored, no_rows) for column in stored.columns]

    def encode(self, raw: Raw) -> tuple[Any, Mapping[str, Any]]:
        lists = {c.name: c for c in self.columns.values() if c.kind == "list"}
        raw = {name: _filled(one) if name in lists else one for name, one in raw.items()}
        cut = {n: np.sum(raw[n].lengths > column.max_items) for n, column in lists.items()}
        if not hasattr(self._model, "network"):
            return {name: forms.to_tensor(c, raw[c.name]) for name, c in self.columns.items()}, cut
        return self._model.encode(*tf.nest.flatten(list(raw.values()))).numpy(), cut

    def forward(self, ids: Any) -> np.ndarray:
        if hasattr(self._model, "network"):
            return super().forward(ids)
        starts = range(0, max(len(next(iter(ids.values()))), 1), BATCH_ROWS)
        parts = ({name: one[at : at + BATCH_ROWS] for name, one in ids.items()} for at in starts)
        return np.concatenate(list(map(self.serve, parts)))


def _filled(lists: Strings) -> Strings:
    """Without empty items, and with a lone `NA` as no item."""
    is_missing = tf.strings.regex_full_match(lists.distinct, cells.any_of(cells.MISSING))
    is_lone = tf.gather(lists.lengths, lists.rows) == 1
    return lists.only((lists.items != "") & ~(is_lone & tf.gather(is_missing, lists.places)))
