"""Word vectors from GloVe or word2vec text files."""

import gzip
import io
import zipfile
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from mgtl_tf.data.io.hub import download
from mgtl_tf.errors import UserError


def read_vectors(path: Path, wanted: Collection[str], commonest: int) -> dict[str, np.ndarray]:
    """The vectors of the `wanted` words and of the file's first `commonest`, by lower-case word."""
    vectors: dict[str, np.ndarray] = {}
    width = number = 0
    try:
        for number, line in enumerate(_lines(path), 1):
            line = line.rstrip()
            if not line or (not width and line.replace(" ", "", 1).isdigit()):
                continue  # word2vec starts with its row count and width
            width = width or line.count(" ")
            word, _, rest = line.partition(" ")
            word, written = word.lower(), word
            # The lower-case form wins; failing that the first, which is the commonest.
            is_best = word not in vectors or word == written
            if rest.count(" ") < width - 1:
                raise ValueError(f"it has {rest.count(' ') + 1} numbers, not {width}")
            # GloVe 840B has tokens with spaces, such as ". . .", which no sentence yields.
            is_one_word = rest.count(" ") == width - 1
            if word and is_one_word and is_best and (number <= commonest or word in wanted):
                vectors[word] = np.array(rest.split(" "), np.float32)
    except (OSError, EOFError, ValueError, zipfile.BadZipFile) as error:
        where = f", line {number}" if number else ""
        raise UserError(f"Cannot read word vectors from {path}{where}: {error}") from None
    if not vectors:
        raise UserError(f"{path} holds no word vectors. Each line is a word, then its numbers.")
    return vectors


def whitened(vectors: np.ndarray, uses: np.ndarray, unknown: slice = slice(0)) -> np.ndarray:
    """Centred and decorrelated over the words in use. Raw GloVe vectors share a few directions,
    which make any two common words look alike. The `unknown` rows are white noise already."""
    weights = np.sqrt(uses) + 1e-3
    mean, covariance = np.average(vectors, 0, weights), np.cov(vectors.T, aweights=weights)
    variances, axes = np.linalg.eigh(np.atleast_2d(covariance))
    # Rotating back keeps the axes in place from one data set to the next, for warm starts.
    white = (vectors - mean) @ (axes / np.sqrt(variances + 1e-3 * variances.mean()) @ axes.T)
    if len(vectors[unknown]):
        white[unknown] = vectors[unknown] / vectors[unknown].std()
    return (white * 4.2 / np.sqrt(vectors.shape[1])).astype(np.float32)  # of length about 4.2


def _lines(path: Path) -> Iterator[str]:
    with _opened(path) as file:
        yield from io.TextIOWrapper(file, "utf-8-sig", newline="\n")


def _opened(path: Path) -> Any:
    """Of a zip it is the largest file, which has the widest vectors."""
    if path.suffix.lower() == ".zip":
        with zipfile.ZipFile(path) as archive:
            return archive.open(max(archive.infolist(), key=lambda one: one.file_size))
    return gzip.open(path) if path.suffix == ".gz" else path.open("rb")


def download_glove() -> Path:
    """The publisher's uncased vectors, of which the widest have 300 numbers."""
    advice = "To use a local file, pass --word_vectors=FILE."
    return download("stanfordnlp/glove", "glove.6B.zip", advice)
