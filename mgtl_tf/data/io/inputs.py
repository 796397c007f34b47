"""The tables that a run is given."""

from collections.abc import Sequence
from dataclasses import dataclass
from os import PathLike, fspath
from typing import Any

import gin

from mgtl_tf.data.io import simulator
from mgtl_tf.data.io.delimited import Csv
from mgtl_tf.data.io.files import Files
from mgtl_tf.data.io.frames import Frame
from mgtl_tf.data.io.sql import Filtered
from mgtl_tf.data.io.tables import Table
from mgtl_tf.errors import UserError
from mgtl_tf.workers import Workers


def as_table(given: Any, role: str) -> Table:
    """A path or a DataFrame as a table. Bindings scoped `source/` or `target/` apply by role."""
    if isinstance(given, Table):
        return given
    with gin.config_scope(scope_of(role)):
        is_path = isinstance(given, str | PathLike)
        table = Files(fspath(given)) if is_path else Frame(given, f"the {role} DataFrame")
        table.decimal_comma = Csv().decimal_comma
    return table


def scope_of(role: str) -> list[str]:
    return ["source"] if role == "source" else ["target", role]


def _simulated(part: str) -> Table:
    with gin.config_scope(part):
        return simulator.Simulated(part)


@dataclass(frozen=True)
class Inputs:
    sources: Sequence[Table]
    target: Table
    validation: Table | None = None
    test: Table | None = None

    def shares(self, workers: Workers) -> list[Table]:
        """This worker's part of each source."""
        return [source.share(workers.index, workers.count) for source in self.sources]

    def fingerprints(self, workers: Workers) -> dict[str, str]:
        shares = enumerate(self.shares(workers), 1)
        prints = {f"source {n}": " ".join(workers.gather(one.fingerprint())) for n, one in shares}
        held_out = {"target": self.target, "validation": self.validation, "test": self.test}
        return prints | {role: table.fingerprint() for role, table in held_out.items() if table}


@gin.configurable
def inputs(
    source: Any = None,
    target: Any = None,
    validation: Any = None,
    test: Any = None,
    source_filter: str | None = None,
    target_filter: str | None = None,
    simulate: bool = False,
) -> Inputs:
    """Each input is a path, a DataFrame or a `Table`; `source` may be a list of them.

    A filter is a SQL condition; the target's applies to validation and test too. With
    `simulate`, simulated click logs stand in when no input at all is given.
    """
    if simulate and all(given is None for given in (source, target, validation, test)):
        source, target, validation, test = map(_simulated, simulator.ROWS)
    if source is None or target is None:
        raise UserError("Give both --source and --target.")

    def table(given: Any, role: str) -> Table:
        condition = source_filter if role == "source" else target_filter
        return Filtered(as_table(given, role), condition) if condition else as_table(given, role)

    return Inputs(
        [table(one, "source") for one in (source if isinstance(source, list) else [source])],
        table(target, "target"),
        None if validation is None else table(validation, "validation"),
        None if test is None else table(test, "test"),
    )
