"""Any TensorFlow Datasets data set as a table."""

import contextlib
import io
import socket
from collections.abc import Iterator
from typing import Any
from unittest import mock

import pyarrow as pa
import tensorflow as tf

from mgtl_tf.data.io.tables import CHUNK_ROWS, Chunk, Table
from mgtl_tf.data.io.tfrecord import to_arrow
from mgtl_tf.errors import UserError

TIMEOUT_SECONDS = 15


class Tfds(Table):
    """A split of a TensorFlow Datasets data set. Class labels come out as their names.

    Args:
        dataset: its name in the catalogue.
        split: such as 'train' or 'test'.
        data_dir: where it is kept; None is TFDS's own folder.
    """

    def __init__(self, dataset: str, split: str = "train", data_dir: str | None = None) -> None:
        self.name, self.split = f"{dataset}[{split}]", split
        self.builder = _prepare(dataset, data_dir)

    def chunks(self) -> Iterator[Chunk]:
        try:
            rows = self.builder.as_dataset(split=self.split, shuffle_files=False)
        except ValueError as error:
            raise UserError(f"Cannot read {self.name}: {error}") from None
        features = self.builder.info.features
        flat = [
            name
            for name, spec in rows.element_spec.items()
            if isinstance(spec, tf.TensorSpec) and spec.shape.rank <= 1
        ]
        for batch in rows.map(lambda row: {n: row[n] for n in flat}).ragged_batch(CHUNK_ROWS):
            yield Chunk(self.name, pa.table({n: _column(batch[n], features[n]) for n in flat}))

    def fingerprint(self) -> str:
        return f"{self.builder.info.full_name}[{self.split}]"


def _column(values: tf.Tensor | tf.RaggedTensor, feature: Any) -> pa.Array:
    if isinstance(values, tf.Tensor) and values.shape.rank == 2:
        values = tf.RaggedTensor.from_tensor(values)
    if names := getattr(feature, "names", None):
        # TFDS writes -1 for "no label", which the publishers spell "-".
        values = tf.gather(["-", *names], values + 1)
    return to_arrow(values)


def _prepare(dataset: str, data_dir: str | None) -> Any:
    import tensorflow_datasets as tfds  # takes seconds, and most runs read files

    from mgtl_tf.data.io import scitail  # noqa: F401

    # Otherwise TFDS first looks for a copy on Google Cloud Storage, and retries for minutes.
    no_cloud = mock.patch.object(tfds.core.utils.gcs_utils, "_is_gcs_disabled", True)
    try:
        with no_cloud:
            builder = tfds.builder(dataset, data_dir=data_dir)
            if not builder.is_prepared():
                print(f"Downloading {dataset} to {builder.data_dir}", flush=True)
                with contextlib.redirect_stdout(io.StringIO()), _timing_out():
                    builder.download_and_prepare()
    except Exception as error:  # TFDS lets its downloaders' and parsers' own errors through
        cause = str(error).strip().partition("\n")[0][:200]
        raise UserError(
            f"Cannot get {dataset!r} from TensorFlow Datasets: {cause}\n"
            "To use local files, pass --source=FILE and --target=FILE."
        ) from None
    return builder


@contextlib.contextmanager
def _timing_out() -> Iterator[None]:
    """TFDS sets no timeout. `urllib` then takes the socket's default, but `requests` does not."""
    from requests.adapters import HTTPAdapter

    send, previous = HTTPAdapter.send, socket.getdefaulttimeout()

    def send_in_time(adapter: Any, request: Any, timeout: Any = None, **options: Any) -> Any:
        adapter.max_retries = adapter.max_retries.new(total=1)  # TFDS's ten take six minutes
        return send(adapter, request, timeout=timeout or TIMEOUT_SECONDS, **options)

    socket.setdefaulttimeout(TIMEOUT_SECONDS)
    try:
        with mock.patch.object(HTTPAdapter, "send", send_in_time):
            yield
    finally:
        socket.setdefaulttimeout(previous)
