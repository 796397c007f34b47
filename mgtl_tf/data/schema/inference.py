"""Decides how each column is read, from a sample of all the files that have it."""

from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import tensorflow as tf

from mgtl_tf.bounds import Count
from mgtl_tf.data.io.tables import WRAPPED, Chunk, key, loose_key
from mgtl_tf.data.schema import cells, dates, kinds, lists, spelling
from mgtl_tf.data.schema.cells import CellError
from mgtl_tf.data.schema.column import PADDING, Column, Kind
from mgtl_tf.data.schema.conventions import Conventions, proven
from mgtl_tf.data.schema.evidence import Evidence
from mgtl_tf.data.schema.sample import Drawn
from mgtl_tf.errors import UserError, suggest

YEARS_AHEAD = 15  # for which a model may be sent dates


@dataclass(frozen=True)
class Columns:
    """Overrides of what is inferred about the columns.

    Args:
        kinds: by name: 'category', 'number', 'timestamp', 'list', 'vector' or 'text'.
        ignore: columns that the model may not read.
        separators: by name, the mark between the items of a list that is written as text.
        time_formats: by name, a timestamp's form, such as '%d/%m/%Y'.
        max_items: how many of a list's last items count.
        max_words: how many of a text's first words count.
    """

    kinds: Mapping[str, Kind] = field(default_factory=dict)
    ignore: Sequence[str] = ()
    separators: Mapping[str, str] = field(default_factory=dict)
    time_formats: Mapping[str, str] = field(default_factory=dict)
    max_items: Count = 100
    max_words: Count = 200

    def infer(
        self, inputs: Sequence[Drawn], reserved: Collection[str], earlier: Sequence[Column] = ()
    ) -> list[Column]:
        """The target's columns in name order, less the `reserved` (label, weight) and ignored.
        The target comes first in `inputs`. A column of an `earlier` run is read as it was."""
        chunks = [chunk for drawn in inputs for chunk in drawn.chunks]
        self.check_names(
            [*(n for c in chunks for n in c.names.values()), *(c.name for c in earlier)]
        )
        skipped = {chunk.spelling(n) for n in (*reserved, *self.ignore) for chunk in chunks}
        names = {k: name for chunk in inputs[0].chunks for k, name in chunk.names.items()}
        old = {inputs[0].chunks[0].spelling(column.name): column for column in earlier}
        columns = []
        for name in (names[k] for k in sorted(names) if names[k] not in skipped):
            is_kept = name in old and self.kind_of(name) in (None, old[name].kind)
            columns.append(self.applied_to(old[name]) if is_kept else self.column(name, inputs))
        if not columns:
            raise UserError(f"{chunks[0].origin} has no feature columns.")
        return [_with_reading(column, columns, inputs) for column in columns]

    def ignored(self, inputs: Sequence[Drawn]) -> list[Column]:
        """Those of the target's ignored columns that can be read."""
        columns = []
        for name in filter(None, map(inputs[0].chunks[0].spelling, self.ignore)):
            with suppress(UserError):
                column = self.column(name, inputs)
                for chunk in inputs[0].chunks:
                    column.read(chunk)
                columns.append(column)
        return columns

    def check_names(self, known: Sequence[str]) -> None:
        for setting in ("kinds", "ignore", "separators", "time_formats"):
            for name in getattr(self, setting):
                if loose_key(name) not in set(map(loose_key, known)):
                    hint = suggest(name, dict.fromkeys(known))
                    raise UserError(f"Columns.{setting} names {name!r}, which no file has. {hint}")

    def kind_of(self, name: str) -> Kind | None:
        """What the settings say, if anything."""
        implied: Kind | None = "list" if _lookup(self.separators, name) else None
        implied = "timestamp" if _lookup(self.time_formats, name) else implied
        return _lookup(self.kinds, name) or implied

    def applied_to(self, column: Column) -> Column:
        """With the separator or the time format that is bound for it."""
        return replace(
            column,
            separator=_lookup(self.separators, column.name) or column.separator,
            time_format=_lookup(self.time_formats, column.name) or column.time_format,
        )

    def column(self, name: str, inputs: Sequence[Drawn], kind: Kind | None = None) -> Column:
        chunks = [chunk for drawn in inputs for chunk in drawn.chunks]
        try:
            evidence = Evidence(name, chunks)
            kind = kind or self.kind_of(name) or kinds.kind_of(evidence)
            # Ids such as base-64 ones need their case; `Male` and `male` are one value.
            column = Column(name, kind, evidence.example_dtype, not kinds.is_id_name(name))
            return self._detailed(self.applied_to(column), evidence)
        except (CellError, pa.ArrowException) as error:
            origin = next(chunk.origin for chunk in chunks if name in chunk)
            raise UserError(f"The column {name!r} of {origin} {error}") from None

    def _detailed(self, column: Column, evidence: Evidence) -> Column:
        match column.kind:
            case "category":
                words = real_words([text for text, _ in evidence.by_file])
                return replace(column, words=words, boolean=kinds.is_boolean(evidence))
            case "number":
                return replace(column, unit=kinds.unit_of(evidence))
            case "timestamp":
                return _timestamp(column, evidence)
            case "list":
                return _list(column, evidence, self.max_items)
            case "vector":
                found = (lists.vector_items(c.column(column.name)[:500]) for c in evidence.chunks)
                lengths = np.concatenate([lengths for _, lengths in found])
                width = np.bincount(lengths, lengths > 0, minlength=1).argmax()
                return replace(column, max_items=max(int(width), 1))
        longest = evidence.distinct.take(np.argsort(pc.binary_length(evidence.distinct))[-1000:])
        words = spelling.words(cells.as_tensor(longest)).lengths.numpy().max(initial=0)
        # A little room, since the next file's longest text will be longer.
        return replace(column, max_items=min(int(1.25 * words) + 1, self.max_words))


def _lookup(setting: Mapping[str, Any], name: str) -> Any:
    """An exact name wins over a loose one."""
    alike = sorted(setting, key=lambda other: key(other) != key(name))
    return next((setting[other] for other in alike if loose_key(other) == loose_key(name)), None)


def real_words(files: Sequence[pa.Array]) -> tuple[str, ...]:
    """The spellings of missing that are values in a column with these distinct cells.

    A program writes missing in one way. So `NA` is a word where the same file has empty cells too,
    or where it stands among codes like it. `None` is as ordinary a word as `Mild`.
    """
    text = pa.concat_arrays(files)
    values = cells.present(text).drop_null()
    if not len(values) or cells.matches(values, r"^[^\d]+$").mean() < 0.5:
        return ()
    found = {"none"} | ({"na"} if cells.matches(values, r"^[A-Z]{2,5}$").mean() > 0.5 else set())
    spellings = []
    for file in (pc.ascii_lower(pc.utf8_trim_whitespace(file)) for file in files):
        spellings.append(set(file.filter(pc.is_in(file, pa.array(cells.MISSING))).to_pylist()))
        found |= spellings[-1] if len(spellings[-1]) > 1 else set()
    return tuple(sorted(found & set().union(*spellings) - {""}))


def _list(column: Column, evidence: Evidence, most: int) -> Column:
    separator = column.separator or kinds.separator_of(evidence)
    read = [
        lists.read_lists(chunk.column(column.name), separator, chunk.mark(column.name) == WRAPPED)
        for chunk in evidence.chunks
    ]
    distinct = [pa.array(one.distinct.numpy(), pa.string()) for one in read]
    real = tuple(mark for mark in PADDING if _is_an_item(mark, read, distinct))
    column = replace(column, separator=separator, words=real_words(distinct) + real)
    longest = max(column.clean(one).lengths.numpy().max(initial=1) for one in read)
    return replace(column, max_items=min(int(longest), most))


def _is_an_item(mark: str, read: Sequence[Any], distinct: Sequence[pa.Array]) -> bool:
    """Tells padding from a real item such as 0: padding always reaches an end of its list."""
    uses = pairs = 0
    inner = np.zeros(2, int)  # runs that another item follows, and that another precedes
    for one, text in zip(read, distinct, strict=True):
        if (is_mark := cells.matches(text, cells.any_of([mark, f"{mark}.0"]))).any():
            found, rows = is_mark[one.places.numpy()], one.rows.numpy()
            left, right = (part[np.diff(rows) == 0] for part in (found[:-1], found[1:]))
            uses, pairs = uses + found.sum(), pairs + (left & right).sum()
            inner += (left & ~right).sum(), (~left & right).sum()
    return bool(uses and (not pairs or inner.min() > uses / 100))


def _timestamp(column: Column, evidence: Evidence) -> Column:
    """Finds what its numbers count, and the years that tell one unit from another later."""
    if column.time_format is None and _starts_with_short_year(evidence):
        mark = evidence.distinct[0].as_py()[2]
        column = replace(column, time_format=f"%y{mark}%m{mark}%d")
    seconds = [np.empty(0)]
    for text in (cells.present(text).drop_null() for text, _ in evidence.by_file):
        counts = None if column.time_format else cells.as_floats(text)
        if counts is None:
            seconds.append(column.parse(cells.as_tensor(text[: kinds.PARSED])).chosen(0).numpy())
        elif len(counts := counts[np.isfinite(counts) & (counts != 0)]):
            unit = kinds.time_unit_of(counts)
            column = replace(column, unit=column.unit or unit)
            seconds.append(dates.in_unit(tf.constant(counts), unit).numpy())
    years = np.concatenate(seconds) // dates.YEAR + 1970
    if not len(years := years[np.isfinite(years)]):
        return column
    first, last = np.quantile(years, [0.001, 0.999]) // 10 * 10  # rounded, for privacy
    return replace(column, years=(int(first), int(last) + 10 + YEARS_AHEAD))


def _starts_with_short_year(evidence: Evidence) -> bool:
    """Whether `24-05-01` is in 2024: a log spans fewer years than days of the month."""
    if evidence.share(r"^\d\d[-/.]\d\d[-/.]\d\d$") < 1:
        return False
    parts = [pc.utf8_slice_codeunits(evidence.distinct, at, at + 2) for at in (0, 3, 6)]
    first, middle, last = (part.cast(pa.int64()).to_numpy() for part in parts)
    fits = middle.max() <= 12 and 1 <= last.min() <= last.max() <= 31
    return bool(fits and (first.max() > 31 or np.ptp(first) <= 5 and np.ptp(last) >= 20))


def _with_reading(column: Column, columns: Sequence[Column], inputs: Sequence[Drawn]) -> Column:
    """Stores which of two readings training shows, for a server and for files that show none."""
    if column.kind not in ("number", "timestamp"):
        return column
    # A column of plain numbers says nothing of how a later file's `1,200` is meant.
    sign = r",|^\D*[1-9]\d{0,2}\.\d{3}\D*$" if column.kind == "number" else r"^\D*\d\d?[-/.]\d"
    for drawn in inputs:
        conventions = Conventions(drawn.table, columns)
        for chunk in (chunk for chunk in drawn.chunks if column.name in chunk):
            values = cells.single(chunk.column(column.name)[: kinds.PARSED])
            if cells.is_text(values.type) and cells.matches(values, sign).any():
                glance = Chunk(chunk.origin, chunk.table[: kinds.PARSED])
                shown = proven(column, glance) or conventions.possible(column, chunk)
                has_commas = column.kind != "number" or cells.matches(values, ",").any()
                if shown == {1} or shown == {0} and has_commas:
                    return replace(column, reading=min(shown))
                break
    return column
