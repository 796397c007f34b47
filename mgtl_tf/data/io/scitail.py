"""SciTail with every one of the publisher's rows. Importing this registers it with TFDS."""

from collections.abc import Iterator
from typing import Any

from tensorflow_datasets.datasets.sci_tail.sci_tail_dataset_builder import Builder


class SciTailUnquoted(Builder):
    """TFDS's own reader takes a sentence's quotation mark for CSV quoting, and loses rows."""

    pkg_dir_path = Builder.pkg_dir_path  # its description and its download's checksum

    def _generate_examples(self, path: Any) -> Iterator[tuple[int, dict[str, str]]]:
        with open(path, encoding="utf-8") as lines:
            for number, line in enumerate(lines):
                cells = line.rstrip("\n").split("\t")
                yield number, dict(zip(("premise", "hypothesis", "label"), cells, strict=True))
