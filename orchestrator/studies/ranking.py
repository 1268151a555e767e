"""Which algorithms are clearly better than which, and the sentences that say so.

Two are compared by a paired t interval on the logarithms of their figures. Errors and costs range over
orders of magnitude, so on their own scale one bad trial would hide a win in every other.
"""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from itertools import product
from typing import NamedTuple

import numpy as np

from node_agent.arrays import Floats
from node_agent.status import Status
from orchestrator.core.results import Table
from orchestrator.figures import names, rounding
from orchestrator.figures.choosing import SAME_ANSWER
from orchestrator.figures.page import Finding
from orchestrator.studies.definition import CompareSpec
from orchestrator.studies.intervals import difference
from orchestrator.studies.rows import Row, by_point

HIGHER_IS_BETTER = ("log_likelihood", "free_energy", "lifetime_s", "accuracy")
#: A lead of less than this, in decibels or as a share, comes from where each algorithm happens to stop.
LEAST_LEAD = 1e-4


def rank(
    rows: Sequence[Row], trials: Mapping[str, Table], columns: Sequence[str], compare: CompareSpec
) -> None:
    """Fill in the rows of one point. `trials` has each label's figures, with None where a trial has none."""
    for row in rows:
        row.beaten_by, row.leads = {}, False
    for metric in columns:
        ranked = [row for row in rows if row.ranked and metric in row.figures]
        values = np.array([trials[row.label][metric] for row in ranked], float)
        losses = _comparable(metric, values)
        if metric in (*HIGHER_IS_BETTER, *compare.higher_is_better):
            losses = -losses
        listed = np.where(np.isnan(losses), None, losses).tolist()  # type: ignore[call-overload]
        signs = [[_sign(own, other, compare.confidence) for other in listed] for own in listed]
        same = [at for at, row in enumerate(ranked) if _has_central_answer(row, metric, values[at])]
        for one, other in product(same, same):
            signs[one][other] = 0
        for row, own in zip(ranked, signs, strict=True):
            assert row.beaten_by is not None
            row.beaten_by[metric] = [other.label for other, sign in zip(ranked, own, strict=True) if sign > 0]
            row.leads |= metric == columns[0] and own.count(-1) == len(ranked) - 1


def _has_central_answer(row: Row, metric: str, values: Floats) -> bool:
    """Then its gap only measures its stopping tolerance."""
    return (
        metric == "reference_gap" and row.status is Status.CONVERGED and bool((values <= SAME_ANSWER).all())
    )


def _comparable(metric: str, values: Floats) -> Floats:
    """Logarithms where there can be. All that is exact to rounding ties."""
    values = np.maximum(values, rounding.floor(metric))
    if metric.endswith("_db") or (values < 0).any() or not (values > 0).any():
        return values
    return np.log(np.maximum(values, values[values > 0].min() / 2))


def _sign(own: list[float | None], other: list[float | None], confidence: float) -> int:
    found = difference("", own, other, confidence)
    return found.sign if found and abs(found.mean) > LEAST_LEAD else 0


class Standing(NamedTuple):
    """How one point came out."""

    words: str = ""
    winner: str | None = None


def findings(rows: Sequence[Row], columns: Sequence[str]) -> Iterator[Finding]:
    """A sentence for each way in which the points came out, the commonest first, after any overall winner."""
    points = by_point(rows)
    standings = Counter(_standing(own, columns) for own in points)
    winner, *others = {standing.winner for standing in standings}
    if winner and not others and not all(any(row.leads for row in own) for own in points):
        yield Finding(
            f"{winner} is best at all {len(points):,} points." if points[1:] else f"{winner} is best."
        )
    for (words, _), count in standings.most_common():
        share = f"all {count:,}" if count == len(points) else f"{count:,} of {len(points):,}"
        if words:
            yield Finding(f"At {share} points, {words}." if points[1:] else f"{words}.")


def _standing(rows: Sequence[Row], columns: Sequence[str]) -> Standing:
    """The first column decides. Where its leaders tie, the next column that tells them apart does."""
    metric, title = columns[0], names.title(columns[0]).removesuffix(" (dB)")
    beaten = {row.label: row.beaten_by for row in rows if row.beaten_by and metric in row.beaten_by}
    if len(beaten) < 2:
        alone = beaten and any(not row.status.sound for row in rows)
        return (
            Standing(f"{next(iter(beaten))} alone finished soundly in every trial") if alone else Standing()
        )
    if winner := next((row.label for row in rows if row.leads), None):
        return Standing(f"{winner} is clearly best in {title}", winner)
    unbeaten = {label for label, own in beaten.items() if not own[metric]}
    losers = [label for label, own in beaten.items() if unbeaten.intersection(own[metric])]
    leaders = [label for label in beaten if label not in losers]
    words = f"{names.listed(leaders, 8)} tie in {title}"
    if losers:
        words += f", and {names.listed(losers, 8)} {'are' if losers[1:] else 'is'} clearly worse"
    for other, label in product(columns[1:], leaders):
        if all(label in beaten[second].get(other, []) for second in leaders if second != label):
            return Standing(
                f"{words}; of the leaders, {label} is clearly best in {names.title(other)}", label
            )
    return Standing(words)
