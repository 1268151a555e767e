"""The predicted and observed figures of the algorithms that declare a `Theory`."""

from typing import cast

import numpy as np

from node_agent.algorithm import Algorithm
from node_agent.algorithms.mixture.bases.central import Central
from node_agent.algorithms.mixture.bases.ring_em import RingEM
from node_agent.algorithms.mixture.diffusion_em import DiffusionEM
from node_agent.algorithms.mixture.maths.local_data import Fitting
from node_agent.algorithms.mixture.traits import Theory, traits_of
from node_agent.arrays import Floats
from node_agent.runtime.plan import Job
from node_agent.runtime.snapshot import Snapshot
from orchestrator.problem import Metrics, decibels
from orchestrator.problems.mixture import rates
from orchestrator.problems.mixture.diffusion_theory import steady_state
from orchestrator.problems.mixture.matching import TrueMixture, lined_up
from orchestrator.problems.mixture.reference import Reference

LONGEST_TRAIL = 5000


class Analysis:
    def __init__(self, algorithm: Algorithm, job: Job, fitting: Fitting, with_rates: bool) -> None:
        self._algorithm, self._job, self._fitting = algorithm, job, fitting
        self._theory, self._with_rates = traits_of(algorithm).theory, with_rates
        self._steps: list[int] = []
        self._gaps: list[float] = []
        self._tables: list[Floats] = []

    def record(self, snapshot: Snapshot, gap: float, standard: Floats) -> None:
        """A round in which every node has an estimate, for the observed rate."""
        if not self._with_rates or len(self._steps) >= LONGEST_TRAIL:
            return
        self._gaps.append(gap)
        if self._theory is Theory.DIFFUSION:
            self._steps.append(snapshot.round)
            self._tables.append(standard)
        else:
            self._steps.append(int(snapshot.iterations.max()))

    def metrics(self, reference: Reference, truth: TrueMixture | None) -> Metrics:
        if self._theory is Theory.DIFFUSION and (self._with_rates or truth):
            return self._diffusion(reference, truth)
        if self._theory is Theory.CENTRAL and self._with_rates:
            rate = rates.central_rate(cast(Central, self._algorithm), self._fitting, reference)
            return self._rates(rate, self._gaps)
        if self._theory is Theory.RING and self._with_rates:
            ring, walk = cast(RingEM, self._algorithm), self._job.topology.walk
            return self._rates(rates.ring_rate(ring, self._fitting, reference, walk), self._gaps)
        return {}

    def _diffusion(self, reference: Reference, truth: TrueMixture | None) -> Metrics:
        steady = steady_state(cast(DiffusionEM, self._algorithm), self._fitting, reference, self._job)
        found: Metrics = {}
        if steady and truth:
            found["msd_theory_db"] = decibels(
                truth.msd(np.arange(len(steady.mean)), steady.mean) + steady.wander
            )
        if steady and self._with_rates:
            errors = [float(np.std(lined_up(tables, steady.mean) - steady.mean)) for tables in self._tables]
            found |= self._rates(steady.rate, errors)
        return found

    def _rates(self, predicted: float, errors: list[float]) -> Metrics:
        observed = rates.observed_rate(self._steps, errors) if errors else None
        return {"predicted_rate": predicted} | ({"observed_rate": observed} if observed else {})
