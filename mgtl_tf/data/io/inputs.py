"""The tables that a run is given."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from os import PathLike, fspath
from typing import Any

from upath import UPath

from mgtl_tf.data.io.delimited import Csv
from mgtl_tf.data.io.files import Files
from mgtl_tf.data.io.frames import Frame
from mgtl_tf.data.io.sql import Filtered
from mgtl_tf.data.io.tables import Table
from mgtl_tf.errors import UserError
from mgtl_tf.paths import is_url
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
        if isinstance(given, str | PathLike | UPath):
            return self.files(str(given) if is_url(given) else fspath(given))  # type: ignore[arg-type]
        table = Frame(given, f"the {role} DataFrame")
        table.decimal_comma = self.csv.decimal_comma
        return table


@dataclass(frozen=True)
class Inputs:
    sources: Sequence[Table]
    target: Table
    validation: Table | None = None
    test: Table | None = None
    domain: str | None = None
    target_domain: str | None = None  # if so, `target` is still the whole log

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
        domain: a column of the source. Each of its values is a source of its own.
        target_domain: the value of that column whose rows are the target, in place of `target`.
        source_filter: a SQL condition that source rows have to meet.
        target_filter: the same for the target, validation and test rows.
        simulate: whether simulated click logs stand in when no table at all is given.
    """

    source: Any = None
    target: Any = None
    validation: Any = None
    test: Any = None
    domain: str | None = None
    target_domain: str | int | float | None = None
    source_filter: str | None = None
    target_filter: str | None = None
    simulate: bool = False

    def open(self, readings: Mapping[str, Reading], simulated: Mapping[str, Any]) -> Inputs:
        """Both arguments are by role."""
        given = {role: getattr(self, role) for role in ROLES}
        if self.simulate and all(one is None for one in given.values()):
            given = dict(simulated)
        sources = given["source"] if isinstance(given["source"], list) else [given["source"]]
        self._check(sources, given["target"])
        if self.target_domain is not None:
            given["target"], readings = sources[0], {**readings, "target": readings["source"]}

        def table(one: Any, role: str) -> Table:
            condition = self.source_filter if role == "source" else self.target_filter
            opened = readings[role].table(one, role)
            return Filtered(opened, condition) if condition else opened

        return Inputs(
            [table(one, "source") for one in sources],
            **{role: table(given[role], role) for role in ROLES[1:] if given[role] is not None},
            domain=self.domain,
            target_domain=None if self.target_domain is None else str(self.target_domain),
        )

    def _check(self, sources: Sequence[Any], target: Any) -> None:
        if self.target_domain is not None and not self.domain:
            raise UserError("--target_domain needs --domain, the column that holds it.")
        if self.target_domain is not None and target is not None:
            raise UserError("With --target_domain, pass the log as --source and give no --target.")
        if not sources or sources[0] is None or target is None and self.target_domain is None:
            raise UserError(
                "Give both --source and --target, or one log as --source with --domain and "
                "--target_domain."
            )
        if self.domain and len(sources) > 1:
            raise UserError("--domain takes one --source. For several files, use a glob.")
