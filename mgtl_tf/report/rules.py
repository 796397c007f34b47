"""The audit's findings in the user's words, for the console, metrics.json and the report."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from mgtl_tf.audit.evidence import Axis, axes_of, values_of
from mgtl_tf.audit.findings import Finding, Findings
from mgtl_tf.audit.search import CLEAR_EFFECT
from mgtl_tf.audit.trial import Fault
from mgtl_tf.data.features.fields import Buckets, Category
from mgtl_tf.data.schema.cells import as_text, usual_spelling
from mgtl_tf.data.store.dataset import Data

LISTED, STORED = 8, 100  # how many of a condition's values its text has, and metrics.json
FAULTS = {
    Fault.UNRELATED: "their labels are unrelated to the features",
    Fault.CONTRARY: "their labels run against the features",
    Fault.TOO_LOW: "their labels are {event} far too seldom",
    Fault.TOO_HIGH: "their labels are {event} far too often",
}


def rules(data: Data, findings: Findings, kept: np.ndarray) -> Iterator[dict[str, Any]]:
    """Those that the selector acts on. `kept` says what it does with the data's example rows."""
    axes, values = axes_of(data), values_of(data, data.example_rows).numpy().T
    left = np.ones(len(kept), bool)
    for finding in findings.rules():
        inside = np.all([left, *(one[values[axis]] for axis, one in finding.conditions.items())], 0)
        if not inside.any() or kept[inside].mean() > 0.5:
            continue
        conditions = [
            _condition(data, axes[axis], values[axis], suspect)
            for axis, suspect in finding.conditions.items()
        ]
        where = ", and ".join(one.pop("text") for one in conditions)
        where = where or ("the whole source" if left.all() else "the rest of the source")
        share, left = float(np.mean(inside & ~kept)), left & ~inside
        event = data.objective.event_names[int(finding.figures.question)]
        fault = FAULTS[finding.fault].format(event=_short(event))
        yield {
            "text": f"{where}: {_percent(share)} of the rows; {fault}",
            "evidence": _evidence(finding, _short(event)),
            "columns": [one["column"] for one in conditions if one["column"]],
            "conditions": conditions,
            "share": share,
            "fault": finding.fault.name.lower(),
        }


def verdicts(findings: Findings, keep_rates: Sequence[float]) -> list[str]:
    """For each source. Unless nearly all of it is faulty, this is about the rows that are kept."""
    return [
        "harms"
        if rate < 0.1 or effect < -CLEAR_EFFECT
        else "helps"
        if effect > CLEAR_EFFECT
        else "makes no clear difference"
        for effect, rate in zip(findings.effects.numpy(), keep_rates, strict=True)
    ]


def _evidence(finding: Finding, event: str) -> str:
    auc, other_auc, _, rate, expected = finding.figures
    others = "the other rows" if finding.conditions else "the target's rows"
    return (
        f"The features predict their labels with an AUC of {auc:.2f}, against {other_auc:.2f} on "
        f"{others}. {_percent(rate)} are {event}, where {_percent(expected)} would be expected."
    )


def _condition(data: Data, axis: Axis, values: np.ndarray, suspect: np.ndarray) -> dict[str, Any]:
    """`values` are the example rows', and `suspect` says which of all values are meant."""
    counts = np.bincount(values, minlength=axis.size)
    spared = (counts > 0) & ~suspect
    is_negated = not axis.is_ordered and bool(0 < spared.sum() <= LISTED < suspect.sum())
    names = _names(data, axis, values, np.flatnonzero(suspect), counts)
    shown = _names(data, axis, values, np.flatnonzero(spared), counts) if is_negated else names
    known = [_short(name) for name in shown if name is not None]
    if known and len(known) == len(shown) <= LISTED:
        text = f"{'not ' * is_negated}{_listed(known if axis.is_ordered else sorted(known), 'or')}"
    else:
        text = f"{'none' if is_negated else 'one'} of {len(shown):,} values"
        text += f" (such as {_listed(known[:3], 'and')})" * bool(known)
    return {
        "text": f"{_short(axis.field.name) if axis.field else 'the source'} is {text}",
        "column": axis.column,
        "values": [name for name in names if name is not None][:STORED],
        "count": len(names),
    }


def _names(
    data: Data, axis: Axis, values: np.ndarray, ids: np.ndarray, counts: np.ndarray
) -> list[str | None]:
    """A number's ranges in order, or else the commonest first. A rare value's name is None."""
    field = axis.field
    if field is None:
        return [data.source_names[id - 1] for id in ids]
    if isinstance(field, Buckets):
        runs = np.split(ids[ids > 0], np.flatnonzero(np.diff(ids[ids > 0]) > 1) + 1)
        spans = [field.span(run[0], run[-1]) for run in runs if len(run)]
        return [*spans, *[field.describe(0)] * (0 in ids)]
    ids = ids[np.argsort(-counts[ids], kind="stable")].tolist()
    if not isinstance(field, Category):
        return list(map(field.describe, ids))
    # The field knows its values only in one letter case.
    cells = pa.concat_arrays(
        [
            as_text(chunk.column(field.column))
            if field.column in chunk
            else pa.nulls(len(chunk), pa.string())
            for chunk, _ in data.examples
        ]
    )
    names = {0: field.describe(0), **field.names}
    names |= {
        id: usual_spelling(cells.filter(values == id))
        for id in ids[:STORED]
        if id in field.names and counts[id]
    }
    return [names.get(id) for id in ids]


def _listed(names: Sequence[str], word: str) -> str:
    return f" {word} ".join(filter(None, [", ".join(names[:-1]), names[-1]]))


def _percent(share: float) -> str:
    return f"{share:.0%}" if share >= 0.02 else f"{share:.1%}"


def _short(text: str) -> str:
    """On one line. The end of a long one is kept too, since that is where paths differ."""
    text = text if len(text) <= 60 else f"{text[:25]}…{text[-34:]}"
    return "".join(character if character.isprintable() else " " for character in text)
