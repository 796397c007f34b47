"""The target's rows in memory, each with its part: training, validation or test."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from mgtl_tf.data.io.tables import Chunk, Table
from mgtl_tf.data.schema import row_keys
from mgtl_tf.data.schema.column import Column
from mgtl_tf.data.schema.copies import Copies, Keyed, expected_by_chance, is_among
from mgtl_tf.data.schema.labels import LabelReader
from mgtl_tf.data.schema.splits import TEST, TRAIN, VALIDATION, Candidates, Split
from mgtl_tf.data.schema.trained import TrainedRows, is_recordable
from mgtl_tf.data.store.excerpt import Excerpt
from mgtl_tf.data.store.reader import Cleaner
from mgtl_tf.data.store.rows import FOLDS
from mgtl_tf.errors import UserError

LEFT_OUT = -1
FOLD_SALT, SURPLUS_SALT = 1 << 41, 1 << 43
COPIES = "that are held-out rows too"
Loaded = Mapping[int, tuple[Table, Sequence[Chunk]]]  # the user's files, by the part they are for


def read_labels(objective: LabelReader, cleaner: Cleaner, table: Table, chunk: Chunk) -> np.ndarray:
    """One for each row, and none counted as dropped."""
    arbiter = cleaner.conventions(table).possible
    return objective.read(chunk, arbiter, Counter(), keep_unlabelled=True)


@dataclass
class Target:
    """The arrays have an entry for each row of the `given` files, one file after another."""

    given: Loaded
    cleaner: Cleaner
    objective: LabelReader
    split: Split
    split_column: Column | None
    refits: bool = False  # whether the held-out rows train too
    excerpt: Excerpt | None = None  # if the given training rows are only that
    notes: list[str] = field(default_factory=list)

    def __post_init__(self) -> None:
        self._chunks = [(table, one) for table, chunks in self.given.values() for one in chunks]
        chunks = [chunk for _, chunk in self._chunks]
        sizes = [sum(map(len, chunks)) for _, chunks in self.given.values()]
        self.files = np.repeat(list(self.given), sizes)
        self.parts = self.files.copy()
        self.labels = np.concatenate([self.read_labels(*pair) for pair in self._chunks])
        self.keys = self._keys(self.cleaner)
        self.rest_rows = self.excerpt.rest.rows if self.excerpt else 0
        self._share = len(self.files) / (len(self.files) + self.rest_rows)
        self.identifying = self._identifying(self.cleaner.columns, chunks, self.keys)
        self.left_out, self.by = Counter[str](), None  # of the rest, by reason
        if self.split_column:
            self._by_cleaner = Cleaner([self.split_column])
            (self.by,) = self._keys(self._by_cleaner).values()

    @property
    def held_out(self) -> np.ndarray:
        return self.parts > TRAIN

    def read_labels(self, table: Table, chunk: Chunk) -> np.ndarray:
        return read_labels(self.objective, self.cleaner, table, chunk)

    def keyed(self, names: Sequence[str]) -> Keyed:
        return Keyed(row_keys.row_keys(self.keys, names), self.labels)

    def chunks(self, part: int) -> tuple[Table, list[Chunk]]:
        ends = np.cumsum([len(chunk) for _, chunk in self._chunks])
        wanted = np.split(self.parts == part, ends[:-1])
        pairs = zip(self._chunks, wanted, strict=True)
        table = self.given.get(part, self.given[TRAIN])[0]
        return table, [chunk.where(rows) for (_, chunk), rows in pairs if rows.any()]

    def training(self) -> list[tuple[Table, list[Chunk]]]:
        return list(map(self.chunks, [TRAIN, VALIDATION, TEST] if self.refits else [TRAIN]))

    def folds(self) -> np.ndarray:
        """Each labelled validation row's. It follows from the row's contents, so it is the same in
        a later run. A group, or an instant, has one fold."""
        keys = self.keyed(self.identifying).keys
        if self.by is not None:
            keys = np.where(self.by != 0, self.by.astype(np.uint64), keys)
        wanted = (self.parts == VALIDATION) & np.isfinite(self.labels)
        return (row_keys.mixed(keys[wanted], [FOLD_SALT]) % FOLDS).astype(np.int32)

    def held_out_places(self) -> dict[str, dict[str, list[int]]]:
        """By part and file, the held-out rows' numbers among the rows read from that file."""
        places: dict[str, dict[str, list[int]]] = {"validation": {}, "test": {}}
        start, read = 0, Counter[tuple[Table, str]]()
        for table, chunk in self._chunks:
            parts, first = self.parts[start : start + len(chunk)], read[table, chunk.origin]
            numbers = first + np.arange(len(chunk))
            if self.excerpt and self.files[start] == TRAIN:
                numbers = self.excerpt.numbers[start : start + len(chunk)]
            for part, by_file in zip((VALIDATION, TEST), places.values(), strict=True):
                if len(found := numbers[parts == part]):
                    by_file.setdefault(chunk.origin, []).extend(found.tolist())
            start, read[table, chunk.origin] = start + len(chunk), first + len(chunk)
        return places

    def hold_out(self, ignored: Sequence[Column], earlier: Sequence[TrainedRows]) -> None:
        """Cuts the parts that have no file, then keeps training and held-out rows apart."""
        own, wanted = self.files == TRAIN, [p for p in (VALIDATION, TEST) if p not in self.given]
        trained, validated = self._trained_before(earlier, needed=bool(wanted))
        if wanted and trained[own].all():
            raise UserError(
                "The earlier run trained on every target row, so none can be held out. Add new "
                "rows, or pass some as --validation and --test."
            )
        if wanted:
            by = None if self.by is None else self.by[own]
            rows = Candidates(self._cut_keys(ignored)[own], self.labels[own], trained[own], by)
            self.parts[own] = self.split.cut(rows, wanted)
        if not self.refits:
            is_known = trained & self.held_out | validated & (self.parts == TEST)
            self._leave_out(is_known, "held-out rows that an earlier run trained on")
        if self.by is not None:
            barred = (self.parts == TRAIN) & self.barred(self.by)
            self._leave_out(barred, f"target rows {self.split.reason}")
        if not own.all():
            self._leave_out(self._copies_of_given(), f"target rows {COPIES}")

    def bound_validation(self, most: float) -> None:
        """Leaves out the validation rows past `most`, which would slow every validation."""
        rows = np.flatnonzero(self.parts == VALIDATION)
        if len(rows) > most and not self.refits:
            keys = row_keys.numbered(*self.keyed(self.identifying).where(rows))
            surplus = np.zeros(len(self.parts), bool)
            surplus[rows[np.argsort(row_keys.mixed(keys, [SURPLUS_SALT]))[int(most) :]]] = True
            self._leave_out(surplus, f"validation rows, as {most:,} are enough")

    def admit(
        self, record: TrainedRows, chunk: Chunk, keys: row_keys.CellKeys, _: np.ndarray
    ) -> np.ndarray:
        """Which rows of the rest may train. Those are added to the `record`."""
        rows = row_keys.row_keys(keys, self.identifying)
        copies = is_among(self._held_out_keys, rows)
        barred = self.barred_in(self.given[TRAIN][0], chunk) & ~copies
        self.left_out.update({COPIES: int(copies.sum()), self.split.reason: int(barred.sum())})
        if self._is_recordable:
            record.add(rows[~(copies | barred)])
        return ~(copies | barred)

    def barred_in(self, table: Table, chunk: Chunk) -> np.ndarray:
        if not self.split_column:
            return np.zeros(len(chunk), bool)
        return self.barred(*self._by_cleaner.keys(table, [chunk]).values())

    def barred(self, by: np.ndarray) -> np.ndarray:
        """Which rows may not train, for their time or their group."""
        assert self.by is not None
        return self.split.barred(by, self.by[self.held_out]) & (not self.refits)

    def record(self, earlier: Sequence[TrainedRows]) -> list[TrainedRows]:
        """The `earlier` records, and last the one that this run adds its rows to."""
        columns = [column for column in self.cleaner.columns if column.name in self.identifying]
        same = [one for one in earlier if [c.name for c in one.columns] == self.identifying]
        same = [one for one in same if [c.kind for c in one.columns] == [c.kind for c in columns]]
        record, rows = same[0] if same else TrainedRows(columns), self.keyed(self.identifying)
        trained = (self.parts == TRAIN) | self.held_out & self.refits
        record.add_target(rows, trained, self.files == TRAIN)
        record.add_validated(rows, self.parts == VALIDATION)
        return [*(one for one in earlier if one is not record), record]

    def _keys(self, cleaner: Cleaner, own_only: bool = False) -> row_keys.CellKeys:
        """With `own_only`, a column need not be in the validation and test files."""
        optional = [column.name for column in cleaner.columns if own_only]
        return row_keys.joined([cleaner.keys(*pair, optional) for pair in self.given.values()])

    def _identifying(
        self, columns: Sequence[Column], chunks: Sequence[Chunk], keys: row_keys.CellKeys
    ) -> list[str]:
        return row_keys.identifying(columns, chunks, keys, self._share)

    @cached_property
    def _held_out_keys(self) -> np.ndarray:
        """Those that only a copy would have too."""
        rows = self.keyed(self.identifying)
        if expected_by_chance(rows.where(self.held_out), rows.where(self.parts == TRAIN)):
            return rows.keys[:0]
        return np.unique(rows.keys[self.held_out & ~row_keys.alike_by_chance(*rows)])

    @cached_property
    def _is_recordable(self) -> bool:
        by_chance = row_keys.alike_by_chance(*self.keyed(self.identifying))
        return is_recordable(self.rest_rows, by_chance)

    def _cut_keys(self, ignored: Sequence[Column]) -> np.ndarray:
        """Ignored columns count, so that a run without some column has the same test rows."""
        own, keys = self.files == TRAIN, dict(self.keys)
        keys |= self._keys(Cleaner(ignored), own_only=True) if ignored else {}
        keys = {name: values[own] for name, values in keys.items()}
        columns, chunks = [*self.cleaner.columns, *ignored], self.given[TRAIN][1]
        whole = row_keys.row_keys(keys, self._identifying(columns, chunks, keys))
        features, labels = self.keyed(self.identifying).keys[own], self.labels[own]
        # All copies of a row get the least key among them, so that they land in one part.
        order = np.lexsort((whole, features))
        least = whole[order][np.searchsorted(features[order], features)]
        by_chance = row_keys.alike_by_chance(features, labels)
        alone = np.where(
            row_keys.alike_by_chance(whole, labels), row_keys.numbered(whole, labels), whole
        )
        return np.pad(np.where(by_chance, alone, least), (0, np.sum(~own)))

    def _trained_before(self, earlier: Sequence[TrainedRows], needed: bool) -> np.ndarray:
        """Which rows the earlier runs trained on, and which they validated on."""
        trained, validated = found = np.zeros((2, len(self.labels)), bool)
        for record in earlier:
            names = [column.name for column in record.columns]
            lacking = [name for name in names for _, chunk in self._chunks if name not in chunk]
            if lacking and needed:
                raise UserError(
                    f"The target has no column {lacking[0]!r}, so the rows that the earlier run "
                    "trained on cannot be recognised. Keep the column and add it to "
                    "Columns.ignore, or pass new rows as --validation and --test."
                )
            if not lacking:
                keys = row_keys.row_keys(self._keys(Cleaner(record.columns)), names)
                trained |= record.holds_target(Keyed(keys, self.labels), self.files == TRAIN)
                validated |= record.has_validated(keys)
        return found

    def _copies_of_given(self) -> np.ndarray:
        rows, given, train = self.keyed(self.identifying), self.files != TRAIN, self.parts == TRAIN
        held_out, training = rows.where(given), rows.where(train)
        found = np.zeros(len(train), bool)
        if not expected_by_chance(held_out, training):
            copies = Copies(held_out, self.held_out[given], training, share=1.0)
            copies.count([training], self.files[given])
            found[train] = copies.take(training)
        return found

    def _leave_out(self, rows: np.ndarray, what: str) -> None:
        self.parts[rows] = LEFT_OUT
        if rows.any():
            self.notes.append(f"Left out {rows.sum():,} {what}.")
