"""The source proposes segments, and the target disposes.

1. A judge gives each row the logit of the target's rule, blind to one column.
2. That column's values are split into two kinds by how their labels follow it.
3. The split is tried on rows that did not shape it, and against the target's rows.
4. The clearest fault is narrowed by a second column, if that explains it better.
5. It stands if a judge that trusts the other rows alone serves the target well enough.

Then the search goes on in the rows that are left.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from mgtl_tf.audit.evidence import Evidence
from mgtl_tf.audit.judge import Judge
from mgtl_tf.audit.segment import OVERWHELMING, Segment
from mgtl_tf.audit.splits import Condition, splits
from mgtl_tf.audit.trial import INSIDE, JUNK_SLOPE, SURE, Fault, Trial

MAX_RULES, MAX_CONDITIONS = 6, 2
MAX_CLEARED = 3  # the search ends when so many suspects have proved sound
LOOKS = 3
RIVALS = 4  # how many of the clearest suspects' columns get those further looks
CLEAR_EFFECT = 2.0  # standard errors


class Rule(NamedTuple):
    """The rows that meet all the `conditions` have this `fault`."""

    conditions: Sequence[Condition]
    fault: Fault
    trial: Trial


def search(evidence: Evidence) -> tuple[list[Rule], np.ndarray]:
    """The rules, and for each source what its other rows add to the target's own model, in standard
    errors."""
    judge, trusted, found = Judge.of(evidence), ~evidence.is_target, 0
    rules, cleared, suspects = list[Rule](), list[Segment](), _suspects(judge, trusted)
    if not suspects and judge.source_effect < CLEAR_EFFECT and not _against_all(judge, trusted):
        # The source's rule is not the target's, but junk follows neither.
        suspects = _suspects(judge.trusting(trusted), trusted)
    while suspects and found < MAX_RULES and len(cleared) < MAX_CLEARED:
        segment, clean = _sharpened(suspects)
        if segment.fault and clean.gain_over(judge) > segment.needed_gain:
            checked = segment.checked_by_value()
            rules = _with(rules, Rule(checked.conditions, segment.fault, segment.trial))
            judge, trusted, found = clean, trusted & ~segment.holds, found + 1
            suspects = _suspects(judge, trusted)
        else:
            cleared.append(suspects[0])
        suspects = [one for one in suspects if not any(map(one.resembles, cleared))]
    if len(rules) < MAX_RULES and (rule := _against_all(judge, trusted)):
        rules.append(rule)
    sources = (trusted & (evidence.domain == domain) for domain in range(1, evidence.domains))
    one_each = [judge] if evidence.domains == 2 else map(judge.trusting, sources)
    return rules, np.array([one.source_effect for one in one_each])


def _with(rules: Sequence[Rule], new: Rule) -> list[Rule]:
    """Further values of one column with the same fault are no new rule."""
    for place, rule in enumerate(rules):
        old, added = rule.conditions[0], new.conditions[0]
        is_single = len(rule.conditions) == len(new.conditions) == 1
        if is_single and (old.axis, rule.fault) == (added.axis, new.fault):
            both = rule._replace(conditions=[old._replace(odds=np.maximum(old.odds, added.odds))])
            return [*rules[:place], both, *rules[place + 1 :]]
    return [*rules, new]


def _against_all(judge: Judge, trusted: np.ndarray) -> Rule | None:
    """With no sound part to be held against, the source is held against the target's rows."""
    own = judge.evidence.is_target
    trial = Trial(judge.evidence, judge.target.logits(), trusted, own)
    if not trial.is_possible or judge.source_effect > CLEAR_EFFECT:
        return None
    if trial.slope_is_under(-JUNK_SLOPE):
        return Rule((), Fault.CONTRARY, trial)
    # Junk has no slope at all. Where ids have few rows each, a sound source has only a faint one.
    own_slope = replace(trial, logits=judge.source.logits()).slope_in_errors(INSIDE)
    has_rule = own_slope > CLEAR_EFFECT or trial.slope_in_errors(INSIDE) < -SURE
    return Rule((), Fault.UNRELATED, trial) if trial.slope_is_under(0.1) and not has_rule else None


def _suspects(judge: Judge, trusted: np.ndarray) -> list[Segment]:
    """The segments that look faulty, the clearest first."""
    axes = range(len(judge.evidence.axes))
    segments = _proposals(judge, trusted, axes)
    # A fault where two columns meet shows in either as a slope that is only somewhat flatter.
    if (lead := _lead(segments)) and not lead.fault:
        segments += _narrowed(lead, axes)
    return sorted((one for one in segments if one.fault), key=lambda one: -one.trial.clarity)


def _sharpened(suspects: Sequence[Segment]) -> tuple[Segment, Judge]:
    """The first suspect, and a judge that has not learnt from it. Such a judge sees the fault's
    outline better, and may find that a rival's column or a second one fits it best."""
    segment, trusted = suspects[0], suspects[0].trusted
    axes = sorted({condition.axis for one in suspects[:RIVALS] for condition in one.conditions})
    clean = segment.judge.trusting(trusted & ~segment.holds)
    is_failing = 0 < segment.needed_gain > clean.gain_over(segment.judge) + 0.5
    if is_failing and not segment.trial.slope_is_under(0.25) and segment.denial < OVERWHELMING:
        return segment, clean  # it is far from standing, so save the time
    second_axes: Sequence[int] = range(len(clean.evidence.axes))
    for _ in range(LOOKS):
        again = [one for one in _proposals(clean, trusted, axes) if one.resembles(segment)]
        if lead := _lead(again):
            again += _narrowed(lead, second_axes)
        if not (again := [one for one in again if one.fault]):
            return replace(segment, judge=clean), clean
        before, segment = segment, _best(again)
        if np.mean(before.holds != segment.holds) < 0.005:
            break
        clean = clean.trusting(trusted & ~segment.holds)
        second_axes = [condition.axis for condition in segment.conditions]
        axes = sorted({*axes, *second_axes})
    return segment, clean


def _best(outlines: Sequence[Segment]) -> Segment:
    """Junk's outline shows best in the slope. There the level may only choose a smaller one that
    is nearly as clear."""
    first = max(outlines, key=lambda one: one.trial.clarity)
    if first.fault not in (Fault.TOO_LOW, Fault.TOO_HIGH):
        close = (one for one in outlines if one.trial.clarity >= 0.9 * first.trial.clarity)
        outlines = [one for one in close if one.holds.sum() <= first.holds.sum()]
    return max(outlines, key=lambda one: one.trial.gain)


def _proposals(judge: Judge, trusted: np.ndarray, axes: Sequence[int]) -> list[Segment]:
    conditions = (one for axis in axes for one in splits(judge, trusted, axis))
    segments = (Segment(judge, trusted, [condition]) for condition in conditions)
    return [one for one in segments if one.trial.is_possible]


def _lead(segments: Sequence[Segment]) -> Segment | None:
    """The one that is most worth narrowing."""
    leads = [s for s in segments if s.trial.slope_is_under(0.75) and s.trial.shared[0] < 0.6]
    return max(leads, key=lambda one: one.trial.clarity, default=None)


def _narrowed(lead: Segment, axes: Sequence[int]) -> Iterator[Segment]:
    """The lead's rows split by a second axis, if one side is clearer and the other is sound."""
    judge, trusted, (first,) = lead.judge, lead.trusted, lead.conditions
    pairs = [
        Segment(judge, trusted, [first, second])
        for axis in axes
        if axis != first.axis
        for second in splits(judge, trusted & lead.holds, axis, first.axis)
    ]
    if not (pairs := [one for one in pairs if one.trial.is_possible and one.trial.shared[0] < 0.7]):
        return
    second = max(pairs, key=lambda one: one.trial.clarity).conditions[1]
    within = trusted & (second.odds > 0)[judge.evidence.values[second.axis]]
    for again in [first, *splits(judge, within, first.axis, second.axis)]:
        pair, trial = Segment(judge, trusted, [again, second]), lead.trial
        outside = ~pair.trial.inside
        spared = replace(trial, inside=trial.inside & outside, rest=trial.rest & outside)
        if pair.trial.is_possible and pair.trial.clarity > 1.2 * trial.clarity and not spared.fault:
            yield pair
