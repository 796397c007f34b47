"""The tables that a run is given."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from os import PathLike, fspath
from typing import Any

from mgtl_tf.data.io.delimited import Csv
from mgtl_tf.data.io.files import Files
from mgtl_tf.data.io.frames import Frame
from mgtl_tf.data.io.sql import Filtered
from mgtl_tf.data.io.tables import Table
from mgtl_tf.errors import UserError
from mgtl_tf.workers import Workers

ROLES = ("source", "target", "validation", "test")


@dataclass(frozen=True)
class Reading:
    """How the files of one role are read."""

    files: Callable[[str], Files] = Files
    csv: Csv = Csv()

    def table(self, given: Any, role: str) -> Table:
        """`given` is a path, a DataFrame, a table, or a function that makes a table."""
        given = given() if callable(given) else given
        if isinstance(given, Table):
            return given
        if isinstance(given, str | PathLike):
            return self.files(fspath(given))
        table = Frame(given, f"the {role} DataFrame")
        table.decimal_comma = self.csv.decimal_comma
        return table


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
        found = {f"source {n}": " ".join(workers.gather(one.fingerprint())) for n, one in shares}
        held_out = {"target": self.target, "validation": self.validation, "test": self.test}
        return found | {role: table.fingerprint() for role, table in held_out.items() if table}


@dataclass(frozen=True)
class Given:
    """The tables of a run. Each is a path, or a table such as `@Tfds()`. The flags set them.

    Args:
        source: one table, or a list of them.
        target: the rows that the model is for.
        validation: target rows that stop training and calibrate. None cuts them from `target`.
        test: target rows that grade the model. None cuts them from `target`.
        source_filter: a SQL condition that source rows have to meet.
        target_filter: the same for the target, validation and test rows.
        simulate: whether simulated click logs stand in when no table at all is given.
    """

    source: Any = None
    target: Any = None
    validation: Any = None
    test: Any = None
    source_filter: str | None = None
    target_filter: str | None = None
    simulate: bool = False

    def open(self, readings: Mapping[str, Reading], simulated: Mapping[str, Any]) -> Inputs:
        """Both arguments are by role."""
        given = {role: getattr(self, role) for role in ROLES}
        if self.simulate and all(one is None for one in given.values()):
            given = dict(simulated)
        if given["source"] is None or given["target"] is None:
            raise UserError("Give both --source and --target.")

        def table(one: Any, role: str) -> Table:
            condition = self.source_filter if role == "source" else self.target_filter
            opened = readings[role].table(one, role)
            return Filtered(opened, condition) if condition else opened

        sources = given["source"] if isinstance(given["source"], list) else [given["source"]]
        return Inputs(
            [table(one, "source") for one in sources],
            **{role: table(given[role], role) for role in ROLES[1:] if given[role] is not None},
        )
