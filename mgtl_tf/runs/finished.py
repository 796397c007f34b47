"""A finished run, ready to score rows."""

from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import Any

import pyarrow as pa

from mgtl_tf.data.io.inputs import as_table
from mgtl_tf.data.io.tables import Chunk, Table
from mgtl_tf.errors import UserError
from mgtl_tf.runs import config
from mgtl_tf.runs.folder import RunFolder
from mgtl_tf.serving import output as outputs
from mgtl_tf.serving.scoring import Scorer
from mgtl_tf.threads import map_ahead


class Run:
    """`rows` is a path, a glob or a DataFrame. Files are read with the run's own `Csv` settings,
    which `gin_params` can override."""

    def __init__(self, run_dir: str | Path, gin_files: Any = (), gin_params: Any = ()) -> None:
        self._folder = RunFolder.finished(run_dir)
        self._gin = [str(self._folder.config), *gin_files], gin_params
        self._scorer = cache(Scorer)
        self.path = self._folder.path
        self.metrics = self._folder.read_metrics()
        self.export_dir = self._folder.latest_export
        self.report = self._folder.report

    def __repr__(self) -> str:
        auc = self.metrics["test"]["auc"]
        return f"Run({str(self.path)!r}, method={self.metrics['method']!r}, test_auc={auc:.4f})"

    def predict(self, rows: Any, output: str | Path | None = None) -> Any:
        """The rows plus `probability`: as a DataFrame, or streamed to `output` and counted."""
        return self._score(self._scorer(self.export_dir), self._table(rows, "target"), output)

    def select(
        self, rows: Any, output: str | Path | None = None, source_number: int | None = None
    ) -> Any:
        """The same, with `keep_probability` and `kept`.

        If the run had several sources and `rows` is not the path of one, `source_number` (from 1)
        says which it comes from.
        """
        if not self._folder.selectors.exists():
            method = self.metrics["method"]
            raise UserError(f"{self.path} was trained with {method}, which scores no source rows.")
        table, sources = self._table(rows, "source"), self.metrics["sources"]
        name = str(Path(table.name).expanduser().absolute())
        if source_number is None and (len(sources) == 1 or name in sources):
            source_number = 1 + (sources.index(name) if name in sources else 0)
        if source_number not in range(1, len(sources) + 1):
            listed = "; ".join(f"{number} is {one}" for number, one in enumerate(sources, 1))
            raise UserError(f"Say with --source_number which source the rows are from: {listed}.")
        return self._score(self._scorer(self._folder.selectors / str(source_number)), table, output)

    def _table(self, rows: Any, role: str) -> Table:
        config.configure(*self._gin, skip_unknown=True)
        return as_table(rows, role)

    def _score(self, scorer: Scorer, table: Table, output: str | Path | None) -> Any:
        scored: Iterator[Chunk] = map_ahead(scorer.annotate, table.chunks())
        if output is None:
            return pa.concat_tables(outputs.aligned(scored)).to_pandas()
        path = Path(output).expanduser()
        if path.exists() and any(map(path.samefile, getattr(table, "paths", ()))):
            raise UserError(f"The output {path} is also an input. Choose another name.")
        return outputs.write(scored, path)
