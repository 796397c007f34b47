"""Sentence-pair matching."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import gin
import keras
import numpy as np

from mgtl_tf.bounds import Count, Rate
from mgtl_tf.data.features.encoder import Encoder
from mgtl_tf.data.features.fields import Words
from mgtl_tf.data.features.vocabulary import Sample, keys_of, with_values
from mgtl_tf.data.io.word_vectors import download_glove, read_vectors, whitened
from mgtl_tf.data.schema.cells import MISSING
from mgtl_tf.data.schema.column import Column
from mgtl_tf.data.schema.sample import Drawn
from mgtl_tf.data.store.dataset import Data, Rules
from mgtl_tf.models.dam import (
    DecomposableAttention,
    PairScorer,
    WordEmbeddings,
    padded,
)
from mgtl_tf.models.matcher import MatchingAttention
from mgtl_tf.models.transfer import Chain, Networks, TransferModel, UserEncoder
from mgtl_tf.tasks.base import Task, heads


@gin.configurable
@dataclass
class Text(Task):
    """gin/text.gin says what each setting does."""

    hidden: Count
    head_layers: Sequence[Count]
    common_head: bool
    match_signals: bool
    dropout: Rate
    train_vectors: bool
    whiten_vectors: bool
    discriminator_layers: Sequence[Count]
    selector_layers: Sequence[Count]
    max_tokens: Count
    premise: str = "premise"
    hypothesis: str = "hypothesis"
    word_vectors: str | None = None
    commonest_words: Count = 100_000  # of the vector file, known even if training lacks them
    hash_buckets: Count = 8192
    encoder: Callable[[], keras.Layer] | None = None
    vectors: np.ndarray = field(init=False, repr=False)

    name = "text"
    needs_every_column = True

    def files(self) -> dict[str, str]:
        return {"word vectors": self.word_vectors} if self.word_vectors else {}

    def columns(self, inputs: Sequence[Drawn], rules: Rules) -> list[Column]:
        names = self.premise, self.hypothesis
        for chunk in (chunk for drawn in inputs for chunk in drawn.chunks):
            for name in names:
                chunk.column(name, "Name the columns in Text.premise and Text.hypothesis.")
        # `None` is a sentence like any other.
        return [
            Column(name, "text", words=MISSING[1:], max_items=self.max_tokens) for name in names
        ]

    def fit_encoder(
        self, columns: Sequence[Column], sample: Sample, earlier: Encoder | None
    ) -> Encoder:
        counts = Counter[str]()
        for words, times in map(sample.counts, columns):
            counts.update(dict(zip(words.to_pylist(), times.tolist(), strict=True)))
        path = Path(self.word_vectors).expanduser() if self.word_vectors else download_glove()
        known = read_vectors(path, counts, self.commonest_words)
        old = earlier.lookups[0] if earlier else Words("", [], self.hash_buckets)
        common = set().union(*map(sample.common, columns))
        lookup = with_values(old, list(known), common, len(old.keys) + len(known))
        # Unknown words are hashed to random vectors, so each still matches itself.
        first, stacked = 2 + lookup.hash_buckets, np.stack(list(known.values()))
        shape = first + len(lookup.keys), stacked.shape[1]
        self.vectors = np.random.default_rng(0).standard_normal(shape, np.float32) * stacked.std()
        row_of = {key: row for row, key in enumerate(lookup.keys, first)}
        rows = [row_of[key] for key in keys_of(list(known))]
        self.vectors[rows[::-1]] = stacked[::-1]  # of two spellings of a word, the first wins
        if self.whiten_vectors:
            uses = np.bincount(rows, [counts[word] for word in known], len(self.vectors))
            self.vectors = whitened(self.vectors, uses, unknown=slice(first))
        fields = [replace(lookup, column=one.name, slots=self.max_tokens) for one in columns]  # type: ignore[call-arg]
        return Encoder(columns, fields, one_vocabulary=True)

    def networks(self, data: Data) -> Networks:
        width = self.vectors.shape[1]

        def model() -> TransferModel:
            embeddings = WordEmbeddings(self.vectors, self.train_vectors)
            if self.encoder:
                encoder = UserEncoder(self.encoder(), padded, embeddings(data.test.ids[:2]))
            elif self.match_signals:
                counts = data.source.id_counts + data.target.id_counts
                encoder = MatchingAttention(width, self.hidden, self.dropout, counts)
            else:
                encoder = DecomposableAttention(width, self.hidden)
            widths = [encoder.width, *self.head_layers]
            return TransferModel(embeddings, encoder, heads(data, widths, self.common_head))

        def selector() -> Chain:
            embeddings = WordEmbeddings(self.vectors, self.train_vectors)
            return Chain(embeddings, PairScorer(width, self.selector_layers))

        return Networks(model, lambda: PairScorer(width, self.discriminator_layers), selector)
