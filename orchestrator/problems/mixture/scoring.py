"""Scores the nodes' mixtures against the truth, the centralised answer and each other."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from node_agent.algorithm import Algorithm
from node_agent.algorithms.mixture import Mixture
from node_agent.algorithms.mixture.maths import moments
from node_agent.algorithms.mixture.maths.moments import Gaussians
from node_agent.algorithms.mixture.traits import traits_of
from node_agent.arrays import NO_VALUES, Floats, Ints, Mask, Plain
from node_agent.runtime.plan import Job
from orchestrator.problem import Evaluation, Metrics, Score, Scorer, ScoringInput, decibels
from orchestrator.problems.mixture import diagnostics
from orchestrator.problems.mixture.likelihood import LikelihoodCache
from orchestrator.problems.mixture.matching import TrueMixture, lined_up, matched, pooled, stacked, widened
from orchestrator.problems.mixture.reference import Reference, References
from orchestrator.problems.mixture.theory import Analysis

#: A settled network that is further than this from the reference may be at another optimum.
ELSEWHERE = 1e-4
#: Two optima whose objectives differ by less, for each row, are as good as each other.
AS_GOOD = 1e-3
#: A component with fewer rows than this is empty.
EMPTY = 1e-6
#: With this many rows, the scorer does not repeat the search of an algorithm that makes its own.
MANY_ROWS = 5000
MOST_OWED_NUMBERS = 20_000_000


class Seen(NamedTuple):
    """The scored nodes' estimates."""

    nodes: Ints
    tables: Floats  # (nodes, J, F), in the data's units
    groups: list[Ints]  # those in which some node is scored
    group_of: Ints  # follows `nodes`
    firsts: Ints  # each group's first place in `nodes`


class MixtureScorer(Scorer):
    """Estimates are compared in standard units, with components matched by assignment.

    The picture that `conclude` gives the report holds plain lists, in the data's own units:

        columns      the d names
        fit          the network's mixture: weights (J), means (J, d), covariances (J, d, d)
        reference    the centralised mixture, likewise
        truth        likewise, or None for users' data
        node_means   (nodes, J, d) for up to 200 live nodes, components in the order of `fit`
        points       (n, d): up to 1500 of the live nodes' rows, and their 300 least likely anomalies
        labels       (n): each point's component, as the table `labels` has it
        anomalous    (n): whether the table `anomalies` lists it
        far          (n): whether it lies far outside the rest; `far_count` counts all such rows
        point_nodes, point_readings   (n): its `node` and `reading` in those tables
        histogram    the first column over the other live rows: edges (bins + 1) and density (bins)
        shortfall    how much less likely, for each row, the fit is than the centre's, if that matters
    """

    def __init__(
        self,
        references: References,
        truth: Gaussians | None,
        node_ids: Sequence[str],
        algorithm: Algorithm,
        job: Job,
        with_rates: bool,
    ) -> None:
        self._references, self._node_ids, self._central = references, node_ids, algorithm.central
        self._prior = traits_of(algorithm).prior(references.settings.beside(references.tables[0]))
        self._whole = whole = references.centre(references.everyone, self._prior).fitting
        self._standard, self._local = whole.columns.standard_tables, whole.local.local_weights
        self._truth = None if truth is None else TrueMixture(truth, whole)
        self._analysis, self._likelihoods = (
            Analysis(algorithm, job, whole, with_rates),
            LikelihoodCache(whole.rows),
        )
        self._adopted: dict[bytes, Reference] = {}
        self._tried: dict[bytes, bytes] = {}
        self._last: tuple[tuple[bytes, ...], Seen, Score] | None = None
        many = references.sizes.sum() >= MANY_ROWS and references.settings.start is None
        #: With hindsight, the references are the fixed points to which the first settled estimate leads.
        self._hindsight, self._settled = many and traits_of(algorithm).searches, NO_VALUES
        self._owed: list[tuple[Seen, Metrics]] = []

    def score(self, given: ScoringInput) -> Score:
        nodes, tables = self._estimates(given)
        settled = bool(given.snapshot.settled[given.rows].all())
        key = nodes.tobytes(), tables.tobytes(), given.group_of.tobytes(), bytes([settled])
        if self._last is None or self._last[0] != key:
            seen = self._grouped(given, nodes, tables)
            self._last = key, seen, self._score(seen, settled)
            if len(nodes) == len(self._node_ids) and not self._hindsight:
                self._analysis.record(
                    given.snapshot, self._last[2].metrics["reference_gap"], self._standard(tables)
                )
        score = Score(dict(self._last[2].metrics), self._last[2].errors)
        if score.errors is None and len(self._owed) * tables.size < MOST_OWED_NUMBERS:
            self._owed.append((self._last[1], score.metrics))
        return score

    def conclude(self, given: ScoringInput) -> Evaluation:
        seen = self._grouped(given, *self._estimates(given))
        score, (group, fit) = self._score(seen, True), self._largest_part(seen)
        self._pay_owed_gaps()
        references, has_rows = self._references, self._references.sizes[seen.nodes].any()
        evaluation = Evaluation(self._model(fit).to_dict(), score.metrics, score.errors)
        if references.settings.size is None:
            evaluation.metrics["components"] = len(fit)
        if has_rows:
            fitting = references.centre(group, self._prior).fitting
            evaluation.notes = diagnostics.remarks(fitting, fit) + self._notes_on_optimum(group)
            evaluation.metrics |= self._final_metrics(group, fit)
        if given.detailed:
            ids, rows = zip(
                *((self._node_ids[node], references.tables[node]) for node in seen.nodes), strict=True
            )
            labelled = diagnostics.Labelled(ids, rows, seen.tables, references.settings.columns)
            evaluation.tables = labelled.tables()
            if has_rows:
                evaluation.picture = labelled.picture() | self._fits(group, fit, seen.tables[:200])
        return evaluation

    def _model(self, table: Floats) -> Mixture:
        return Mixture.of_estimate(table, self._references.settings.columns)

    def _fits(self, group: Ints, fit: Floats, tables: Floats) -> Plain:
        by_node = self._whole.columns.data_tables(lined_up(self._standard(tables), self._standard(fit)))
        shortfall = self._shortfall(group, self._reference(group))
        return {
            "shortfall": shortfall if shortfall > AS_GOOD else 0.0,
            "fit": self._model(fit).to_dict(),
            "reference": self._model(self._reference(group).estimate).to_dict(),
            "truth": self._truth and self._model(self._truth.pooled).to_dict(),
            "node_means": moments.from_table(by_node).means.tolist(),
        }

    def _notes_on_optimum(self, group: Ints) -> list[str]:
        shortfall = self._shortfall(group, self._reference(group))
        if shortfall > AS_GOOD:
            return [
                f"It ended at a fixed point that is {shortfall:.2g} a row less likely than one that a "
                "centre found; reference_gap is to its own. Try more `starts`, or another `start`."
            ]
        if shortfall < -AS_GOOD and self._references.settings.start is not None:
            return [
                f"It ended at a fixed point that is {-shortfall:.2g} a row more likely than the one that a "
                "centre reaches from `start`; reference_gap is to its own."
            ]
        return []

    def _largest_part(self, seen: Seen) -> tuple[Ints, Floats]:
        """The group with the most rows, and its estimate."""
        largest = int(np.bincount(seen.group_of, self._references.sizes[seen.nodes] + 1e-9).argmax())
        return seen.groups[largest], self._pooled(seen, seen.group_of == largest)

    def _pooled(self, seen: Seen, own: Mask) -> Floats:
        return pooled(seen.tables[own], self._references.sizes[seen.nodes[own]], self._whole.columns)

    def _score(self, seen: Seen, final: bool) -> Score:
        standard, leaders = self._standard(seen.tables), seen.firsts[seen.group_of]
        shared = slice(int(self._local), None)  # local weights say nothing of which component is which
        order = matched(standard[..., shared], standard[leaders][..., shared])
        aligned = standard[np.arange(len(order))[:, None], order]
        common = aligned[..., shared]
        parts = (common[seen.group_of == place] for place in range(len(seen.groups)))
        spread = max((part.max(axis=0) - part.min(axis=0)).max() for part in parts)
        metrics: Metrics = {"msd_db": decibels(self._truth.msd(seen.nodes, standard))} if self._truth else {}
        if self._hindsight and final and not len(self._settled):
            self._settled = self._largest_part(seen)[1]
        gaps = None if self._hindsight and not len(self._settled) else self._all_gaps(seen, final)
        if gaps is not None:
            metrics["reference_gap"] = gaps.max()
        metrics["disagreement"] = spread
        if self._references.sizes[seen.nodes].any():
            weights = aligned[..., 0] if self._local else standard[leaders, :, 0]
            metrics["log_likelihood"] = self._likelihood(
                seen.nodes, standard[seen.firsts], seen.group_of, weights
            )
        return Score(metrics, gaps.max(keepdims=True) if self._central and gaps is not None else gaps)

    def _all_gaps(self, seen: Seen, final: bool) -> Floats:
        standard, gaps = self._standard(seen.tables), np.zeros(len(seen.nodes))
        for place, group in enumerate(seen.groups):
            if self._references.sizes[group].any():
                own = seen.group_of == place
                gaps[own] = self._gaps(group, seen.nodes[own], standard[own])
                if final and gaps[own].max() > ELSEWHERE and self._adopt(group, self._pooled(seen, own)):
                    gaps[own] = self._gaps(group, seen.nodes[own], standard[own])
        return gaps

    def _pay_owed_gaps(self) -> None:
        last, gap = None, 0.0
        for seen, metrics in self._owed:
            gap = gap if seen is last else self._all_gaps(seen, False).max()
            last, metrics["reference_gap"] = seen, gap

    def _likelihood(self, nodes: Ints, tables: Floats, group_of: Ints, weights: Floats) -> float:
        everyone = np.minimum(np.searchsorted(nodes, self._references.everyone), len(nodes) - 1)
        total = self._likelihoods.by_node(tables, group_of[everyone], weights[everyone])[nodes].sum()
        return float(total / self._references.sizes[nodes].sum() - np.log(self._whole.columns.scale).sum())

    def _estimates(self, seen: ScoringInput) -> tuple[Ints, Floats]:
        """The scored nodes, and their tables (nodes, J, F). A central algorithm speaks for every node."""
        snapshot, features = seen.snapshot, self._whole.local.features
        tables = stacked([snapshot.estimates[row] for row in seen.rows.tolist()], features)
        if not self._central:
            return seen.rows, tables
        tables = np.repeat(tables, len(self._node_ids), axis=0)
        tables[..., 0] = snapshot.details.get(0, {}).get("weights", tables[..., 0])
        return self._references.everyone, tables

    def _grouped(self, given: ScoringInput, nodes: Ints, tables: Floats) -> Seen:
        group_of = np.zeros_like(nodes) if self._central else given.group_of[nodes]
        if len(given.groups) == 1:
            return Seen(nodes, tables, given.groups, group_of, np.zeros(1, np.int64))
        present, firsts, places = np.unique(group_of, return_index=True, return_inverse=True)
        return Seen(nodes, tables, [given.groups[index] for index in present], places, firsts)

    def _reference(self, group: Ints) -> Reference:
        if self._hindsight and group.tobytes() not in self._adopted:
            self._adopted[group.tobytes()] = self._references.nearest(group, self._prior, self._settled)
        return self._adopted.get(group.tobytes()) or self._references.of(group, self._prior)

    def _targets(self, group: Ints, nodes: Ints) -> Floats:
        """These members' centralised estimates, in standard units."""
        reference = self._reference(group)
        targets = self._standard(reference.estimate)[None].repeat(len(nodes), axis=0)
        targets[..., 0] = reference.weights[np.searchsorted(group, nodes)]
        return targets

    def _gaps(self, group: Ints, nodes: Ints, standard: Floats) -> Floats:
        targets = self._targets(group, nodes)
        errors = np.abs(lined_up(standard, targets) - targets)
        errors[:, self._reference(group).statistics[:, 0] < EMPTY, 1:] = 0  # it may lie anywhere
        if self._local:
            errors[self._references.sizes[nodes] == 0, :, 0] = 0  # a relay has no weights of its own
        surplus = np.sort(widened(standard, targets.shape[1])[..., 0], axis=1)[:, : -targets.shape[1]]
        return np.maximum(errors.max(axis=(1, 2)), surplus.sum(axis=1))

    def _adopt(self, group: Ints, estimate: Floats) -> bool:
        """Take the optimum that an estimate leads to as the reference, if it is as good or at hand."""
        if self._tried.get(group.tobytes()) == estimate.tobytes():
            return False
        self._tried[group.tobytes()] = estimate.tobytes()
        other = self._references.nearest(group, self._prior, estimate)
        at_hand = np.abs(self._standard(other.estimate) - self._standard(estimate))[:, 1:].max() < ELSEWHERE
        if adopted := bool(at_hand or self._shortfall(group, other) <= AS_GOOD):
            self._adopted[group.tobytes()] = other
        return adopted

    def _shortfall(self, group: Ints, other: Reference) -> float:
        return 0.0 if self._hindsight else self._references.of(group, self._prior).merit - other.merit

    def _final_metrics(self, group: Ints, fit: Floats) -> Metrics:
        """What is worked out once, at the end."""
        metrics: Metrics = {}
        if self._truth:
            metrics["msd_central_db"] = decibels(self._truth.msd(group, self._targets(group, group)))
        if self._prior is not None:
            fitting = self._references.centre(group, self._prior).fitting
            energy = fitting.score(fitting.statistics_behind(fit))[0]
            metrics["free_energy"] = energy - float(np.log(fitting.columns.scale).sum())
        if len(group) == len(self._node_ids):
            metrics |= self._analysis.metrics(self._reference(group), self._truth)
        return metrics
