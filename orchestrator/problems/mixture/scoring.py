"""Scores the nodes' mixtures against the truth, the centralised answer and each other."""

from collections.abc import Sequence

import numpy as np

from node_agent.algorithm import Algorithm
from node_agent.algorithms.mixture import Mixture
from node_agent.algorithms.mixture.bases.central import Central
from node_agent.algorithms.mixture.bases.ring_em import RingEM
from node_agent.algorithms.mixture.bases.tree_fit import TreeFit
from node_agent.algorithms.mixture.diffusion_em import DiffusionEM
from node_agent.algorithms.mixture.maths import moments
from node_agent.algorithms.mixture.maths.local_data import Fitting
from node_agent.algorithms.mixture.maths.moments import Gaussians
from node_agent.arrays import NO_VALUES, Floats, Ints, Mask, Plain
from node_agent.runtime.plan import Job
from orchestrator.problem import Evaluation, Metrics, Score, Scorer, ScoringInput, decibels
from orchestrator.problems.mixture import diagnostics, rates
from orchestrator.problems.mixture.diffusion_theory import steady_state
from orchestrator.problems.mixture.matching import lined_up, matched, stacked, widened
from orchestrator.problems.mixture.reference import Reference, References

#: A settled network that is further than this from the reference may be at another optimum.
ELSEWHERE = 1e-4
#: Two optima whose objectives differ by less, for each row, are as good as each other.
AS_GOOD = 1e-3
LONGEST_TRAIL = 5000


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
        point_nodes, point_readings   (n): its `node` and `reading` in those tables
        histogram    the first column over all live rows: edges (bins + 1) and density (bins)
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
        self._references, self._node_ids, self._algorithm, self._job = references, node_ids, algorithm, job
        self._rates = with_rates
        self._prior = algorithm.prior(references.settings) if hasattr(algorithm, "prior") else None
        self._whole = references.fitting(references.everyone, self._prior)
        self._race = algorithm.central or isinstance(algorithm, TreeFit)
        self._scales = diagnostics.msd_scales(self._whole.census)
        self._trail: list[tuple[int, float, Floats]] = []  # iteration, gap and tables, for the observed rate
        self._local = self._whole.site.local_weights
        self._truth = None if truth is None else self._standard(self._true_tables(truth))
        self._adopted: dict[bytes, Reference] = {}
        self._tried: dict[bytes, bytes] = {}
        self._last: tuple[tuple[bytes, ...], Score] | None = None

    def score(self, seen: ScoringInput) -> Score:
        nodes, tables = self._estimates(seen)
        settled = bool(seen.snapshot.settled[seen.rows].all())
        key = nodes.tobytes(), tables.tobytes(), seen.group_of.tobytes(), bytes([settled])
        if self._last is None or self._last[0] != key:
            self._last = key, self._score(seen, nodes, tables, settled)
            if self._rates and len(nodes) == len(self._node_ids) and len(self._trail) < LONGEST_TRAIL:
                batched = isinstance(self._algorithm, DiffusionEM)
                step = seen.snapshot.round if batched else int(seen.snapshot.iterations.max())
                gap = self._last[1].metrics["reference_gap"]
                self._trail.append((step, gap, self._standard(tables) if batched else NO_VALUES))
        return Score(dict(self._last[1].metrics), self._last[1].errors)

    def conclude(self, seen: ScoringInput) -> Evaluation:
        nodes, tables = self._estimates(seen)
        score = self._score(seen, nodes, tables, True)
        group_of, references = self._group_of(seen, nodes), self._references
        largest = np.bincount(group_of, references.sizes[nodes] + 1e-9).argmax()
        group, fit = seen.groups[largest], self._pooled(nodes, tables, group_of == largest)
        labelled = diagnostics.Labelled(
            [self._node_ids[node] for node in nodes],
            [references.tables[node] for node in nodes],
            [self._model(table) for table in tables],
        )
        evaluation = Evaluation(self._model(fit).to_dict(), score.metrics, score.errors)
        evaluation.tables = labelled.tables()
        if references.settings["components"] == "auto":
            evaluation.metrics["components"] = len(fit)
        if references.sizes[nodes].any():
            fitting = references.fitting(group, self._prior)
            evaluation.notes = diagnostics.remarks(fitting, fit) + self._notes_on_optimum(group)
            evaluation.metrics |= self._analysis(group, fitting, fit)
            evaluation.picture = labelled.picture() | self._fits(group, fit, tables[:200])
        return evaluation

    def _model(self, table: Floats) -> Mixture:
        return Mixture.of_estimate(table, self._references.settings["columns"])

    def _fits(self, group: Ints, fit: Floats, tables: Floats) -> Plain:
        by_node = self._in_data_units(lined_up(self._standard(tables), self._standard(fit)))
        truth = None if self._truth is None else self._pooled_truth(self._truth)
        return {
            "fit": self._model(fit).to_dict(),
            "reference": self._model(self._reference(group).estimate).to_dict(),
            "truth": truth and truth.to_dict(),
            "node_means": moments.from_table(by_node).means.tolist(),
        }

    def _pooled_truth(self, truth: Floats) -> Mixture:
        return self._model(self._in_data_units(np.average(truth, axis=0, weights=self._references.sizes)))

    def _notes_on_optimum(self, group: Ints) -> list[str]:
        shortfall = self._shortfall(group, self._reference(group))
        if shortfall > AS_GOOD:
            return [
                f"It ended at a fixed point that is {shortfall:.2g} a row less likely than one that a "
                "centre found; reference_gap is to its own. Try more `starts`, or another `start`."
            ]
        if shortfall < -AS_GOOD and self._references.settings["start"] is not None:
            return [
                f"It ended at a fixed point that is {-shortfall:.2g} a row more likely than the one that a "
                "centre reaches from `start`; reference_gap is to its own."
            ]
        return []

    def _score(self, seen: ScoringInput, nodes: Ints, tables: Floats, final: bool) -> Score:
        standard, group_of = self._standard(tables), self._group_of(seen, nodes)
        metrics: Metrics = {}
        if self._truth is not None:
            metrics["msd_db"] = decibels(self._msd(nodes, standard))
        gaps, like_first, spread = np.zeros(len(nodes)), standard.copy(), 0.0
        for index in np.unique(group_of):
            group, own = seen.groups[index], (group_of == index).nonzero()[0]
            aligned = lined_up(standard[own], standard[own[0]])
            spread = max(spread, np.ptp(aligned[..., int(self._local) :], axis=0).max())
            like_first[own] = standard[own[0]]
            like_first[own, :, : int(self._local)] = aligned[..., : int(self._local)]
            if self._references.sizes[group].any():
                gaps[own] = self._gaps(group, nodes[own], standard[own])
                if (
                    final
                    and gaps[own].max() > ELSEWHERE
                    and self._adopt(group, self._pooled(nodes, tables, own))
                ):
                    gaps[own] = self._gaps(group, nodes[own], standard[own])
        metrics |= {"reference_gap": gaps.max(), "disagreement": spread} | self._likelihood(nodes, like_first)
        return Score(metrics, gaps.max(keepdims=True) if self._algorithm.central else gaps)

    def _estimates(self, seen: ScoringInput) -> tuple[Ints, Floats]:
        """The scored nodes, and their tables (nodes, J, F). A central algorithm speaks for every node."""
        snapshot, features = seen.snapshot, self._whole.site.features
        tables = stacked([snapshot.estimates[row] for row in seen.rows], features)
        if not self._algorithm.central:
            return seen.rows, tables
        tables = np.repeat(tables, len(self._node_ids), axis=0)
        tables[..., 0] = snapshot.details.get(0, {}).get("weights", tables[..., 0])
        return self._references.everyone, tables

    def _group_of(self, seen: ScoringInput, nodes: Ints) -> Ints:
        return np.zeros_like(nodes) if self._algorithm.central else seen.group_of[nodes]

    def _standard(self, tables: Floats) -> Floats:
        return moments.to_table(self._whole.census.to_standard(moments.from_table(tables)))

    def _in_data_units(self, tables: Floats) -> Floats:
        return moments.to_table(self._whole.census.to_data_units(moments.from_table(tables)))

    def _true_tables(self, truth: Gaussians) -> Floats:
        tables = np.tile(
            moments.to_table(truth._replace(weights=truth.weights[0])), (len(truth.weights), 1, 1)
        )
        sizes = self._references.sizes
        own = (sizes > 0)[:, None] & self._local
        tables[..., 0] = np.where(own, truth.weights, sizes @ truth.weights / sizes.sum())
        return tables

    def _msd(self, nodes: Ints, standard: Floats) -> float:
        assert self._truth is not None
        errors = lined_up(standard, self._truth[nodes]) - self._truth[nodes]
        return float((errors**2 @ self._scales).sum(axis=1).mean())

    def _reference(self, group: Ints) -> Reference:
        return self._adopted.get(group.tobytes()) or self._references.of(group, self._prior, self._race)

    def _targets(self, group: Ints) -> Floats:
        """Each member's centralised estimate, in standard units."""
        reference = self._reference(group)
        targets = np.tile(self._standard(reference.estimate), (len(group), 1, 1))
        targets[..., 0] = reference.weights
        return targets

    def _gaps(self, group: Ints, nodes: Ints, standard: Floats) -> Floats:
        targets = self._targets(group)[np.searchsorted(group, nodes)]
        errors = np.abs(lined_up(standard, targets) - targets)
        if self._local:
            errors[self._references.sizes[nodes] == 0, :, 0] = 0  # a relay has no weights of its own
        surplus = np.sort(widened(standard, targets.shape[1])[..., 0], axis=1)[:, : -targets.shape[1]]
        return np.maximum(errors.max(axis=(1, 2)), surplus.sum(axis=1))

    def _pooled(self, nodes: Ints, tables: Floats, own: Ints | Mask) -> Floats:
        """These nodes' tables as one mixture: each component has the moments of its matches' rows."""
        tables, rows = tables[own], self._references.sizes[nodes[own]] + 1e-9
        real = tables[0, :, 0] > 0
        first, standard = tables[0, real], self._standard(tables)
        order = matched(standard[..., 1:], standard[0, real, 1:])
        offsets = np.take_along_axis(tables, order[..., None], axis=1) - first  # none, where nodes agree
        counts = rows[:, None] * np.maximum(offsets[..., 0] + first[:, 0], 1e-300)
        shares = (counts / counts.sum(axis=0))[..., None]
        means = moments.from_table(offsets).means
        spread = moments.pack(moments.outer(means - (shares * means).sum(axis=0)))
        offsets[..., -spread.shape[-1] :] += spread
        fit = first + (shares * offsets).sum(axis=0)
        fit[:, 0] = counts.sum(axis=0) / counts.sum()
        return fit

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
        return self._references.of(group, self._prior, self._race).merit - other.merit

    def _likelihood(self, nodes: Ints, standard: Floats) -> Metrics:
        rows, census = self._references.sizes[nodes].sum(), self._whole.census
        if not rows:
            return {}
        weights, means, covariances = moments.floored(moments.from_table(standard), np.full(1, 1e-300))
        coefficients = np.zeros((len(self._node_ids), *standard.shape[1:]))
        coefficients[nodes] = moments.weighted(
            moments.density_coefficients(means, covariances), np.log(np.maximum(weights, 1e-300))
        )
        total = self._whole.rows.expect(coefficients)[1][nodes].sum()
        return {"log_likelihood": float(total / rows - np.log(census.scale).sum())}

    def _analysis(self, group: Ints, fitting: Fitting, fit: Floats) -> Metrics:
        """What is worked out once, at the end."""
        metrics: Metrics = {}
        if self._truth is not None:
            metrics["msd_central_db"] = decibels(self._msd(group, self._targets(group)))
        if self._prior is not None:
            energy = fitting.appraise(fitting.statistics_behind(fit))[0]
            metrics["free_energy"] = energy - float(np.log(fitting.census.scale).sum())
        return metrics | self._theory() if len(group) == len(self._node_ids) else metrics

    def _theory(self) -> Metrics:
        algorithm, everyone = self._algorithm, self._references.everyone
        reference, found = self._reference(everyone), {}
        errors = [gap for _, gap, _ in self._trail]
        if isinstance(algorithm, DiffusionEM) and (self._rates or self._truth is not None):
            steady = steady_state(algorithm, self._whole, reference, self._job, self._scales)
            if steady and self._truth is not None:
                found["msd_theory_db"] = decibels(self._msd(everyone, steady.mean) + steady.wander)
            if steady and self._rates:
                found["predicted_rate"] = steady.rate
                errors = [
                    float(np.std(lined_up(tables, steady.mean) - steady.mean)) for *_, tables in self._trail
                ]
        elif isinstance(algorithm, Central) and self._rates:
            found["predicted_rate"] = rates.central_rate(algorithm, self._whole, reference)
        elif isinstance(algorithm, RingEM) and self._rates:
            found["predicted_rate"] = rates.ring_rate(
                algorithm, self._whole, reference, self._job.topology.walk
            )
        if "predicted_rate" in found and self._trail:
            observed = rates.observed_rate([step for step, *_ in self._trail], errors)
            found |= {"observed_rate": observed} if observed else {}
        return found
