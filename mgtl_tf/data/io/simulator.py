"""Simulated click logs with the schema of the paper's Table 5, whose own logs are private.

Both domains share a catalogue and one rule for who clicks what. They differ in two ways:
the target is shown cheaper items and brands, and some source users (about 40%, most of them in
the top age levels) click by the opposite rule. Those rows are the harmful segment.
"""

from collections.abc import Iterator
from functools import cached_property

import numpy as np
import pyarrow as pa

from mgtl_tf.bounds import Count, NonNegativeInt
from mgtl_tf.data.io.tables import CHUNK_ROWS, Chunk, Table

USERS, ITEMS, TASTES, LEVELS = 2_000, 1_500, 4, 6
CONTRARY_BY_AGE = np.array([0.0, 0.0, 0.0, 0.4, 1.0, 1.0])
ROWS = {"source": 200_000, "target": 6_000, "validation": 10_000, "test": 20_000}


class World:
    def __init__(self, seed: int) -> None:
        rng = np.random.default_rng(seed)
        self.gender, self.age = rng.integers(2, size=USERS), rng.integers(LEVELS, size=USERS)
        self.keenness, self.taste = rng.normal(0, 0.4, USERS), rng.integers(TASTES, size=USERS)
        self.price = rng.integers(LEVELS, size=ITEMS)
        self.brand = (self.price + rng.integers(-1, 2, ITEMS)).clip(0, LEVELS - 1)
        self.appeal, self.style = rng.normal(0, 0.8, ITEMS), rng.integers(TASTES, size=ITEMS)
        self.exposure = rng.lognormal(0, 0.7, ITEMS)
        self.contrary = rng.random(USERS) < CONTRARY_BY_AGE[self.age]
        self.histories = {
            f"{action}_items": pa.array([self._history(rng, user, mean) for user in range(USERS)])
            for action, mean in (("click", 12), ("cart", 4), ("pay", 2))
        }

    def _history(self, rng: np.random.Generator, user: int, mean: int) -> list[str]:
        odds = self.exposure * np.where(self.style == self.taste[user], 6, 1)
        return [f"i{item}" for item in rng.choice(ITEMS, rng.poisson(mean), p=odds / odds.sum())]

    def log(self, rng: np.random.Generator, rows: int, is_source: bool) -> pa.Table:
        shown = self.exposure * (1 if is_source else np.exp(-0.25 * (self.price + self.brand)))
        user, item = rng.integers(USERS, size=rows), rng.choice(ITEMS, rows, p=shown / shown.sum())
        demand = rng.normal(0, 1, rows)
        interest = (
            self.appeal[item]
            + 0.3 * demand
            + 0.8 * (self.style[item] == self.taste[user])
            - 0.2 * (self.price[item] - 2.5)
            + 0.3 * (self.gender[user] - 0.5) * (self.brand[item] - 2.5)
        )
        harmful = self.contrary[user] & is_source
        logit = -3.6 + self.keenness[user] + np.where(harmful, -interest, interest)
        views = self.exposure[item] * np.exp(0.3 * self.appeal[item])
        columns = {
            "user_id": np.char.add("u", user.astype(str)),
            "gender": np.array(["female", "male"])[self.gender[user]],
            "age_level": self.age[user] + 1,
            "item_id": np.char.add("i", item.astype(str)),
            "price_level": self.price[item] + 1,
            "brand_level": self.brand[item] + 1,
            **{f"search_pv_{d}d": rng.poisson(5 * d * np.exp(0.5 * demand)) for d in (1, 7, 14)},
            **{f"ipv_{d}d": rng.poisson(5 * d * views) for d in (1, 7, 14)},
            **{name: lists.take(user) for name, lists in self.histories.items()},
            "label": (rng.random(rows) < 1 / (1 + np.exp(-logit))).astype(np.int8),
        }
        return pa.table(columns | {"harmful": harmful})


class Simulated(Table):
    """Simulated click logs. Scope a binding for one part: `source/Simulated.rows`.

    Args:
        part: 'source', 'target', 'validation' or 'test'.
        rows: how many; None is that part's usual number.
        seed: of the catalogue, the users and the rows.
        reveal: whether to add the column `harmful`, to grade a selector by.
    """

    def __init__(
        self, part: str, rows: Count | None = None, seed: NonNegativeInt = 0, reveal: bool = False
    ) -> None:
        self.name = f"the simulated {part}"
        self.part, self.rows, self.seed, self.reveal = part, rows or ROWS[part], seed, reveal

    @cached_property
    def world(self) -> World:
        return World(self.seed)

    def chunks(self) -> Iterator[Chunk]:
        rng = np.random.default_rng([self.seed, 1 + list(ROWS).index(self.part)])
        for start in range(0, self.rows, CHUNK_ROWS):
            log = self.world.log(rng, min(CHUNK_ROWS, self.rows - start), self.part == "source")
            yield Chunk(self.name, log if self.reveal else log.drop_columns("harmful"))

    def fingerprint(self) -> str:
        return f"simulated {self.part} {self.rows} {self.seed}"
