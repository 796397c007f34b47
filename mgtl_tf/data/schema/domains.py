"""One log with a domain column, as a target and a source."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mgtl_tf.data.io.inputs import Inputs
from mgtl_tf.data.io.tables import Chunk, Table
from mgtl_tf.data.schema import cells
from mgtl_tf.data.schema.column import Column
from mgtl_tf.data.schema.row_keys import cell_keys
from mgtl_tf.errors import UserError

LISTED_VALUES = 10


def domain_column(name: str) -> Column:
    """Only an empty cell is missing: `NA` is a market like any other."""
    return Column(name, "category", words=cells.MISSING[1:])


def one_cell(name: str, value: str) -> Chunk:
    return Chunk("--target_domain", pa.table({name: [value]}))


def split_by_domain(inputs: Inputs) -> Inputs:
    """The rows of the target's domain become the target, and the others stay the source."""
    if inputs.domain is None or inputs.target_domain is None:
        return inputs
    domain = domain_column(inputs.domain), inputs.target_domain
    validation, test = (
        table and target_rows(table, inputs.domain, inputs.target_domain)
        for table in (inputs.validation, inputs.test)
    )
    return replace(
        inputs,
        sources=[_Part(source, *domain, is_target=False) for source in inputs.sources],
        target=_Part(inputs.target, *domain, is_target=True),
        validation=validation,
        test=test,
    )


def target_rows(table: Table, domain: str, target_domain: str) -> Table:
    """Those of the target's domain, or all if the table has no column that tells it."""
    return _Part(table, domain_column(domain), target_domain, is_target=True, may_lack_column=True)


def without_empty_columns(target: Sequence[Chunk], label: str) -> list[Chunk]:
    """In one log, a column that only the source has is empty in the target's rows."""
    filled = {name for chunk in target for name in chunk.names.values() if _is_filled(chunk, name)}

    def trimmed(chunk: Chunk) -> Chunk:
        empty = set(chunk.names.values()) - filled - {chunk.spelling(label)}
        return replace(chunk, table=chunk.table.drop_columns(list(empty)))

    return list(map(trimmed, target))


def _is_filled(chunk: Chunk, name: str) -> bool:
    values = chunk.column(name)
    values = values.flatten() if cells.is_list(values.type) else values
    if cells.is_text(values.type):
        return pc.any(pc.not_equal(pc.utf8_trim_whitespace(values), "")).as_py() or False
    return pc.is_null(values, nan_is_null=True).false_count > 0


class _Part(Table):
    """The rows that have the target's `value`, or those that have not."""

    def __init__(
        self, log: Table, column: Column, value: str, is_target: bool, may_lack_column: bool = False
    ) -> None:
        self.log, self.column, self.value = log, column, value
        self.is_target, self.may_lack_column = is_target, may_lack_column
        self.name = f"{log.name} ({column.name} is {'' if is_target else 'not '}{value})"
        self.decimal_comma = log.decimal_comma

    def chunks(self) -> Iterator[Chunk]:
        name, found, others = self.column.name, False, Counter[str]()
        (wanted,) = self._keys(one_cell(name, self.value))
        for chunk in self.log.chunks():
            if self.may_lack_column and name not in chunk:
                found = True
                yield chunk
                continue
            values = chunk.column(name, "It is named by --domain.")
            is_own = (self._keys(chunk) == wanted) == self.is_target
            if not (found := found or is_own.any()):
                others.update(cells.as_text(values[:1000]).drop_null().to_pylist())
            yield chunk.where(is_own)
        if self.is_target and not found:
            del others[""]
            known = ", ".join(repr(value[:40]) for value, _ in others.most_common(LISTED_VALUES))
            hint = f"Its values include {known}." if known else "That column is empty."
            raise UserError(f"No row of {self.log.name} has {self.value!r} in {name!r}. {hint}")

    def _keys(self, chunk: Chunk) -> np.ndarray:
        return np.asarray(cell_keys(self.column.clean(self.column.read(chunk))))

    def share(self, index: int, count: int) -> Table:
        return _Part(self.log.share(index, count), self.column, self.value, self.is_target)
