"""Sentence-pair matching."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import gin
import keras
import numpy as np

from mgtl_tf.bounds import Count, Rate
from mgtl_tf.data.features.encoder import Encoder
from mgtl_tf.data.features.fields import Words
from mgtl_tf.data.features.vocabulary import count_values
from mgtl_tf.data.io.word_vectors import download_glove, read_vectors, whitened
from mgtl_tf.data.schema.cells import Column
from mgtl_tf.data.schema.sample import Sample
from mgtl_tf.data.store.dataset import Data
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

    def files(self) -> dict[str, str]:
        return {"word vectors": self.word_vectors} if self.word_vectors else {}

    def fit_encoder(self, sample: Sample, earlier: Encoder | None = None) -> Encoder:
        columns = [Column(name, "text") for name in (self.premise, self.hypothesis)]
        for chunk in (*sample.target, *sample.source):
            for column in columns:
                chunk.column(column.name, "Name the columns in Text.premise and Text.hypothesis.")
        tokeniser, counts = Words("", [], 1, fold_case=True), Counter[str]()
        for column in columns:
            counts += count_values(tokeniser, sample.read(column))
        old = earlier.lookups[0].values if earlier else []
        buckets = earlier.lookups[0].hash_buckets if earlier else self.hash_buckets
        path = Path(self.word_vectors).expanduser() if self.word_vectors else download_glove()
        known = read_vectors(path, {*counts, *old}, self.commonest_words)
        words = list(dict.fromkeys([*old, *known]))
        # Unknown words are hashed to random vectors, so each still matches itself.
        stacked = np.stack(list(known.values()))
        shape = 2 + buckets + len(words), stacked.shape[1]
        self.vectors = np.random.default_rng(0).standard_normal(shape, np.float32) * stacked.std()
        self.vectors[[2 + buckets + i for i, word in enumerate(words) if word in known]] = [
            known[word] for word in words if word in known
        ]
        if self.whiten_vectors:
            uses = np.r_[np.zeros(2 + buckets), [counts[word] for word in words]]
            self.vectors = whitened(self.vectors, uses, unknown=slice(2 + buckets))
        fields = [Words(c.name, words, buckets, True, self.max_tokens) for c in columns]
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
