"""Plants faults that real logs have in a sound source. The column `harmful` is the ground truth."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

SHARE = 0.4
COLUMNS = {  # along which a task's faults lie: a category, a second one, and a number
    "income": ("INDP", "SEX", "AGEP"),
    "movies": ("user_id", "movie_id", "release_year"),
    "hotel": ("arrival_date_month", "hotel", "lead_time"),
    "adult": ("occupation", "sex", "hours_per_week"),
    "scitail": ("genre", "", ""),
}
Planted = tuple[pd.DataFrame, list[str]]  # the source, and the columns that mark the fault


@dataclass
class Spoiler:
    """Each public method is a fault."""

    source: pd.DataFrame
    category: str
    other: str
    number: str
    seed: int = 0

    def __post_init__(self) -> None:
        self.rng, self.label = np.random.default_rng(self.seed), self.source.label.to_numpy()
        self.inside = self._segment(self.source[self.category])
        self.shuffled = self.rng.permutation(self.label)

    def outage(self) -> Planted:
        """A tracker broke in one segment, and logged 90% of its positives as negatives."""
        return self._with(self.inside, self._lost), [self.category]

    def slip(self) -> Planted:
        """A join slipped in one segment, whose rows got other rows' labels."""
        return self._with(self.inside, self.shuffled), [self.category]

    def bots(self) -> Planted:
        """Scripts click on 80% of everything, under two values that real rows have too."""
        bots = self.source.sample(frac=SHARE / (1 - SHARE), random_state=self.seed)
        values = self.source[self.category].dropna().unique()[:2]
        bots = bots.assign(label=np.int8(self.rng.random(len(bots)) < 0.8), harmful=True)
        bots[self.category] = self.rng.choice(values, len(bots))
        rows = pd.concat([self.source.assign(harmful=False), bots])
        return rows.sample(frac=1, random_state=self.seed), [self.category]

    def partner(self, share: float = SHARE) -> Planted:
        """Some of 20 suppliers send junk. Only a column that the target lacks tells which."""
        return self._by_supplier("partner", 20, share)

    def inverted(self) -> Planted:
        """One segment's labels are the wrong way round."""
        return self._with(self.inside, 1 - self.label), [self.category]

    def small(self) -> Planted:
        """A slip in 5% of the rows."""
        rows = self._segment(self.source[self.category], 0.05)
        return self._with(rows, self.shuffled), [self.category]

    def large(self) -> Planted:
        """A slip in 70% of the rows."""
        rows = self._segment(self.source[self.category], 0.7)
        return self._with(rows, self.shuffled), [self.category]

    def block(self) -> Planted:
        """A slip in the category's commonest value."""
        values = self.source[self.category]
        rows = values.isin(values.mode()[:1]).to_numpy(bool)
        return self._with(rows, self.shuffled), [self.category]

    def range(self) -> Planted:
        """A slip in a range of a number."""
        values = self.source[self.number]
        rows = values.between(*values.quantile([0.6, 0.85]), inclusive="right").to_numpy()
        return self._with(rows, self.shuffled), [self.number]

    def pair(self) -> Planted:
        """A slip where two columns meet."""
        rows = self.inside & self._segment(self.source[self.other], 0.5)
        return self._with(rows, self.shuffled), [self.category, self.other]

    def weeks(self) -> Planted:
        """An outage of ten weeks, by a time that only the source has."""
        days = self.rng.uniform(0, 365, len(self.source))
        times = pd.Timestamp("2024-01-01") + pd.to_timedelta(days, "D").round("s")
        rows = (days > 200) & (days < 270)
        return self._with(rows, self._lost).assign(logged_at=times), ["logged_at"]

    def campaigns(self) -> Planted:
        """A few of 3,000 campaigns, which hold 8% of the rows, send junk."""
        campaign, rows = self.rng.integers(3000, size=len(self.source)), self._draw(0.08)
        campaign[rows] = self.rng.choice([7, 1234, 2222, 2718, 2999], rows.sum())
        rows = np.isin(campaign, campaign[rows])
        names = pd.Series(campaign).map("c{}".format).to_numpy()
        return self._with(rows, self.shuffled).assign(campaign=names), ["campaign"]

    @cached_property
    def _lost(self) -> np.ndarray:
        return self.label * self._draw(0.1)

    def _draw(self, share: float) -> np.ndarray:
        return self.rng.random(len(self.source)) < share

    def _by_supplier(self, name: str, count: int, share: float) -> Planted:
        values = pd.Series(self.rng.integers(count, size=len(self.source))).map(
            f"{name}-{{}}".format
        )
        rows = self._with(self._segment(values, share), self.shuffled)
        return rows.assign(**{name: values.to_numpy()}), [name]

    def _segment(self, values: pd.Series, share: float = SHARE) -> np.ndarray:
        """The rows of values that are drawn until they hold about that share."""
        shares = values.value_counts(normalize=True, dropna=False).sort_index()
        shares = shares.iloc[self.rng.permutation(len(shares))]
        is_drawn = shares.cumsum() - shares / 2 <= max(share, shares.iloc[0])
        return values.isin(shares.index[is_drawn]).to_numpy()

    def _with(self, rows: np.ndarray, labels: np.ndarray) -> pd.DataFrame:
        return self.source.assign(label=np.where(rows, labels, self.label), harmful=rows)


FAULTS: dict[str, Callable[[Spoiler], Planted]] = {
    name: fault for name, fault in vars(Spoiler).items() if callable(fault) and name[0] != "_"
}
MAIN = ("outage", "slip", "bots", "partner", "inverted")
