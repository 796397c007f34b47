"""Sentence-pair matching."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import keras
import numpy as np

from mgtl_tf.bounds import Count, Rate
from mgtl_tf.data.features.fields import Words
from mgtl_tf.data.features.preprocessor import Preprocessor
from mgtl_tf.data.features.vocabulary import Sample, keys_of, with_values
from mgtl_tf.data.io.word_vectors import download_glove, read_vectors, whitened
from mgtl_tf.data.schema.cells import MISSING
from mgtl_tf.data.schema.column import Column
from mgtl_tf.data.schema.sample import Drawn
from mgtl_tf.data.store.dataset import Data, Rules
from mgtl_tf.models.pairs import Dam, PairDiscriminator, PairSelector
from mgtl_tf.models.transfer import Networks, TransferModel
from mgtl_tf.tasks.base import Task, adapted


@dataclass(frozen=True)
class Text(Task):
    """The networks for sentence pairs.

    Args:
        hidden: the units of each layer of the matcher.
        head_layers: the units of the layers in each domain's head.
        common_head: whether each head corrects a common one.
        match_signals: whether to use our matcher. False is the published Decomposable Attention.
        dropout: the share of the matcher's features that training drops.
        train_vectors: whether training changes the words' vectors.
        whiten_vectors: whether to centre and decorrelate those first.
        discriminator_layers: the units of the discriminator's layers.
        selector_layers: the units of the selector's layers.
        max_tokens: how many of a sentence's first words and marks count.
        premise: the first sentence's column.
        hypothesis: the second sentence's column.
        word_vectors: a GloVe or word2vec text file, or a zip with one. None downloads GloVe.
            `--word_vectors` sets it.
        commonest_words: how many of that file's first words are known even if training lacks them.
        hash_buckets: how many random vectors the unknown words share.
        encoder: a function that makes a Keras layer from the embedded sentences to
            [rows, features]. That layer replaces `hidden`, `match_signals` and `dropout`.
    """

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
    commonest_words: Count = 100_000
    hash_buckets: Count = 8192
    encoder: Callable[[], keras.Layer] | None = None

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

    def fit_preprocessor(
        self, columns: Sequence[Column], sample: Sample, rules: Rules
    ) -> Preprocessor:
        counts = Counter[str]()
        for words, times in map(sample.counts, columns):
            counts.update(dict(zip(words.to_pylist(), times.tolist(), strict=True)))
        path = Path(self.word_vectors).expanduser() if self.word_vectors else download_glove()
        known = read_vectors(path, counts, self.commonest_words)
        earlier = rules.earlier.lookups if rules.earlier else []
        old = earlier[0] if earlier else Words("", [], self.hash_buckets)
        common = set().union(*map(sample.common, columns))
        lookup = with_values(old, list(known), common, len(old.keys) + len(known))
        # Unknown words are hashed to random vectors, so each still matches itself.
        first, stacked = 2 + lookup.hash_buckets, np.stack(list(known.values()))
        shape = first + len(lookup.keys), stacked.shape[1]
        vectors = np.random.default_rng(0).standard_normal(shape, np.float32) * stacked.std()
        row_of = {key: row for row, key in enumerate(lookup.keys, first)}
        rows = [row_of[key] for key in keys_of(list(known))]
        vectors[rows[::-1]] = stacked[::-1]  # of two spellings of a word, the first wins
        if self.whiten_vectors:
            uses = np.bincount(rows, [counts[word] for word in known], len(vectors))
            vectors = whitened(vectors, uses, unknown=slice(first))
        fields = [replace(lookup, column=one.name, slots=self.max_tokens) for one in columns]  # type: ignore[call-arg]
        return Preprocessor(columns, fields, one_vocabulary=True, word_vectors=vectors)

    def networks(self, data: Data) -> Networks:
        vectors = data.preprocessor.word_vectors
        assert vectors is not None
        words, width = vectors.shape

        def model() -> TransferModel:
            dam = Dam(
                words,
                width,
                hidden=self.hidden,
                head_layers=self.head_layers,
                outputs=data.objective.outputs,
                domains=data.domains,
                common_head=self.common_head,
                dropout=self.dropout,
                match_signals=self.match_signals,
                train_vectors=self.train_vectors,
                backbone=self.encoder() if self.encoder else None,
                packed=True,
            )
            dam.embeddings.table.assign(vectors)
            return adapted(dam, data)

        def discriminator() -> PairDiscriminator:
            return PairDiscriminator(width, self.discriminator_layers, packed=True)

        def selector() -> PairSelector:
            sources = data.domains - 1
            network = PairSelector(words, width, self.selector_layers, self.train_vectors, sources)
            network.embeddings.table.assign(vectors)
            return network

        return Networks(model, discriminator, selector)
