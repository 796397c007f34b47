"""Word vectors from GloVe or word2vec text files."""

import gzip
import io
import os
import shutil
import tempfile
import urllib.request
import zipfile
from collections.abc import Collection, Iterator
from pathlib import Path

import numpy as np
from tqdm import tqdm

from mgtl_tf.atomic import publishing
from mgtl_tf.errors import UserError

GLOVE_URL, GLOVE_MEMBER = "https://nlp.stanford.edu/data/glove.6B.zip", "glove.6B.300d.txt"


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
    except (OSError, EOFError, ValueError) as error:
        where = f", line {number}" if number else ""
        raise UserError(f"Cannot read word vectors from {path}{where}: {error}") from None
    if not vectors:
        raise UserError(f"{path} holds no word vectors. Each line is a word, then its numbers.")
    return vectors


def whitened(vectors: np.ndarray, uses: np.ndarray, unknown: slice) -> np.ndarray:
    """Centred and decorrelated over the words in use. Raw GloVe vectors share a few directions,
    which make any two common words look alike. The `unknown` rows are white noise already."""
    weights = np.sqrt(uses) + 1e-3
    mean, covariance = np.average(vectors, 0, weights), np.cov(vectors.T, aweights=weights)
    variances, axes = np.linalg.eigh(np.atleast_2d(covariance))
    # Rotating back keeps the axes in place from one data set to the next, for warm starts.
    white = (vectors - mean) @ (axes / np.sqrt(variances + 1e-3 * variances.mean()) @ axes.T)
    white[unknown] = vectors[unknown] / vectors[unknown].std()
    return (white * 4.2 / np.sqrt(vectors.shape[1])).astype(np.float32)  # of length about 4.2


def _lines(path: Path) -> Iterator[str]:
    with gzip.open(path) if path.suffix == ".gz" else path.open("rb") as file:
        yield from io.TextIOWrapper(file, "utf-8-sig", newline="\n")


def download_glove() -> Path:
    """The publisher's uncased 300-wide vectors, fetched once."""
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "mgtl_tf"
    path = cache / GLOVE_MEMBER
    if path.exists():
        return path
    try:
        with publishing(path) as draft, tempfile.TemporaryFile(dir=cache) as archive:
            with (
                urllib.request.urlopen(GLOVE_URL, timeout=15) as response,
                tqdm.wrapattr(response, "read", response.length, desc="GloVe") as counted,
            ):
                shutil.copyfileobj(counted, archive)
            with zipfile.ZipFile(archive).open(GLOVE_MEMBER) as member, draft.open("wb") as file:
                shutil.copyfileobj(member, file)
    except (OSError, zipfile.BadZipFile) as error:
        raise UserError(
            f"Cannot download GloVe from {GLOVE_URL}: {error}\n"
            "To use a local file, pass --word_vectors=FILE."
        ) from None
    return path
