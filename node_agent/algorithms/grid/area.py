"""An area's part in exact least squares: obey the root's question, then answer it.

All that an area remembers is in `work`, a plain dictionary that is replaced and never altered. `work["basis"]`
says how its factorisation was made, so that the same one can be made again after a restart.

Observability is tested by a probe: a made-up error in every state, which is put through the same iteration as
the estimate. The measurements remove it wherever they determine the state, and what is left marks the rest.
"""

from dataclasses import replace

import numpy as np

from node_agent.algorithms.grid.front import Front, Layout
from node_agent.algorithms.grid.model import REFERENCE_SIGMA, VA, Model, Readings, polar
from node_agent.algorithms.grid.waves import (
    CRITICAL,
    NO_TAGS,
    Answer,
    Do,
    Question,
    strongest,
    symmetric,
    triangle,
)
from node_agent.arrays import Floats, Ints, Plain

LONGEST_STEP = 0.5  # in the logarithm of a magnitude
FIRST_TRACE, LAST_TRACE = (
    0.05,
    1e-5,
)  # what is left of the probe after one step, and in the end, at a blind bus


class Area:
    """The pure steps of one area, with caches that any `work` can rebuild."""

    def __init__(self, data: Plain) -> None:
        self.data, self.model = data, Model(data)
        self._layout: tuple[list[bytes], Layout] | None = None
        self._front: tuple[Plain, Front] | None = None
        self._readings: tuple[tuple[int, bytes], Readings] | None = None

    def start(self) -> Plain:
        nothing = np.zeros((self.model.buses, 2))
        return {
            "state": self.model.flat(), "step": nothing, "probe": nothing, "trace": nothing, "errors": nothing,
            "snapshot": 0, "rejected": NO_TAGS, "redundancy": np.zeros(self.model.rows),
            "basis": None, "partial": None, "results": [], "steps": 0,
        }  # fmt: skip

    def obey(self, work: Plain, question: Question) -> tuple[Plain, list[Question]]:
        """Act on a question. If it has boundary values, also return its form for each child."""
        work, do = dict(work), Do(question.do)
        parcels = self._complete(work, question) if do & (Do.STEP | Do.SPREAD) else []
        if Do.RETREAT in do:
            work["step"] = work["step"] / 2
            work["state"] = work["state"] - work["step"]
        if Do.PUBLISH in do:
            results = work["results"]
            work["results"] = [*results[: work["snapshot"]], self._result(work, question.outcome)]
        if Do.BEGIN in do:
            work.update(snapshot=question.snapshot, rejected=NO_TAGS)
        if Do.FLAT in do:
            work["state"] = self.model.flat()
        if Do.ROUGH in do:
            work["state"] = work["state"] + np.outer(self.data["floating"], (0, question.turn))
            work["probe"] = 1 + np.outer(self.data["bus"] + 1, (0.6180339887, 0.4142135624)) % 1
        if Do.REJECT in do:
            work["rejected"] = np.union1d(work["rejected"], self._rows_of(question.channels))
        return work, parcels

    def answer(self, work: Plain, question: Question, children: list[Answer]) -> tuple[Plain, Answer]:
        """Add this area's rows to its children's equations, and eliminate the buses that are complete."""
        work, do = dict(work), Do(question.do)
        readings = self._read(work)
        residual, jacobian = self.model.linearise(work["state"], readings, rough=Do.ROUGH in do)
        old = work["basis"]
        factored = self._is_stale(old, do, readings) or any(child.factored for child in children)
        if factored:
            work["basis"] = _basis(work, Do.ROUGH in do, readings, children)
            self._front = (
                work["basis"],
                Front(self._lay_out(work["basis"]), jacobian, work["basis"]["children"]),
            )
        front = self._recall(work["basis"])
        columns = [residual, -(jacobian @ work["probe"].ravel())] if Do.PROBE in do else [residual]
        sides = np.zeros((front.layout.size, len(columns)), order="F")
        sides[front.layout.own] = jacobian.T @ np.column_stack(columns)
        if Do.EXAMINE in do:
            sides = np.hstack([sides, self._examined(front, question.channels)])
        for places, child in zip(front.layout.children, children, strict=True):
            sides[places] += child.sides.reshape(len(places), sides.shape[1])
        work["partial"], reduced, gains = front.factor.reduce(sides)
        snapshot, rows = work["snapshot"], int((readings.sigma < np.inf).sum())
        own = Answer(reduced, gains, float(residual @ residual), rows, snapshot, snapshot)
        if Do.BEGIN in do:
            own = replace(
                own, changed=int(self._has_other_rows(snapshot)), pointer=self._pointer(work, readings)
            )
        if Do.SCREEN in do:
            suspects, evidence = self._suspects(work, residual, question.threshold)
            own = replace(own, suspects=suspects, evidence=evidence)
        if factored:
            own = replace(
                own,
                factored=1,
                bus=front.layout.bus,
                ties=front.layout.ties,
                schur=triangle(front.factor.schur),
            )
        return work, _joined(own, children)

    def _complete(self, work: Plain, question: Question) -> list[Question]:
        """Extend the boundary's step and covariance to this area's buses and its children's boundaries."""
        front = self._recall(work["basis"])
        parcels = [question] * len(front.layout.children)
        if question.do & Do.SPREAD:
            variances, work["redundancy"], blocks = front.spread(symmetric(question.covariance))
            of_reference = np.outer(~self.data["floating"], (0, REFERENCE_SIGMA**2))
            work["errors"] = np.sqrt(abs(variances.reshape(-1, 2) - of_reference))
            parcels = [replace(question, covariance=triangle(each)) for each in blocks]
        if question.do & Do.STEP:
            whole = front.factor.extend(work["partial"], question.step.reshape(-1, work["partial"].shape[1]))
            parcels = [
                replace(each, step=whole[at]) for each, at in zip(parcels, front.layout.children, strict=True)
            ]
            step, *probe = whole[front.layout.own].T.reshape(whole.shape[1], -1, 2)
            work["step"] = step.clip((-LONGEST_STEP, -1e3), (LONGEST_STEP, 1e3))
            work.update(state=work["state"] + work["step"], steps=work["steps"] + 1)
            if probe:
                work["probe"] = work["probe"] + probe[0]
            if work["basis"]["rough"]:
                work["trace"] = np.where(abs(work["probe"]) > FIRST_TRACE, work["probe"], 0)
        return parcels

    def _is_stale(self, basis: Plain | None, do: Do, readings: Readings) -> bool:
        if basis is None or basis["rough"] or do & (Do.REFRESH | Do.ROUGH):
            return True
        return not np.array_equal(basis["sigma"], readings.sigma)

    def _has_other_rows(self, snapshot: int) -> bool:
        absent = np.isinf(self.data["sigma"][[max(0, snapshot - 1), snapshot]])
        return bool((absent[0] != absent[1]).any())

    def _read(self, work: Plain) -> Readings:
        key = work["snapshot"], work["rejected"].tobytes()
        if self._readings is None or self._readings[0] != key:
            self._readings = key, self.model.readings(work["snapshot"], work["rejected"])
        return self._readings[1]

    def _lay_out(self, basis: Plain) -> Layout:
        key = [child[name].tobytes() for child in basis["children"] for name in ("bus", "ties")]
        if self._layout is None or self._layout[0] != key:
            self._layout = key, Layout(self.model, basis["children"])
        return self._layout[1]

    def _recall(self, basis: Plain) -> Front:
        if self._front is None or self._front[0] is not basis:
            _, jacobian = self.model.linearise(basis["state"], self._read(basis), rough=basis["rough"])
            self._front = basis, Front(self._lay_out(basis), jacobian, basis["children"])
        return self._front[1]

    def _rows_of(self, channels: Ints) -> Ints:
        return np.flatnonzero(np.isin(self.data["channel"], channels))

    def _examined(self, front: Front, channels: Ints) -> Floats:
        """One column for each channel: its row of the Jacobian if it is this area's, else zeros."""
        rows = self._rows_of(channels)
        return front.jacobian[rows].T @ (self.data["channel"][rows, None] == channels).astype(float)

    def _pointer(self, work: Plain, readings: Readings) -> Floats:
        rows = slice(*np.searchsorted(self.model.kind, (VA, VA + 1)))
        measured = (readings.sigma[rows] < np.inf) & (self.data["channel"][rows] >= 0)
        off = (readings.value[rows] - work["state"][self.model.at[rows], 1])[measured]
        return np.array([np.cos(off).sum(), np.sin(off).sum()])

    def _suspects(self, work: Plain, residual: Floats, threshold: float) -> tuple[Ints, Floats]:
        share = work["redundancy"]
        large = (residual**2 > threshold**2 * share) & (share > CRITICAL) & (self.data["channel"] >= 0)
        return self.data["channel"][large], np.column_stack([residual[large], share[large]])

    def _result(self, work: Plain, outcome: int) -> Plain:
        """The area's buses, branches and rows. A state that is not determined has NaN for its standard error."""
        doubt = np.where(abs(work["probe"]) > LAST_TRACE, work["probe"], work["trace"])
        voltage, at_ends = polar(work["state"]), doubt[self.data["ends"]]
        errors = np.where(doubt == 0, work["errors"], np.nan)
        errors[:, 0] *= voltage[:, 0]
        errors[:, 1] += 0 * errors[:, 0]
        # A flow needs both magnitudes, but only the difference of the angles.
        unknown = at_ends[:, :, 0].any(axis=1) | (abs(at_ends[:, 0, 1] - at_ends[:, 1, 1]) > LAST_TRACE)
        return {
            "outcome": outcome,
            "voltage": voltage,
            "errors": errors,
            "unknown_flows": np.flatnonzero(unknown),
            "rejected": work["rejected"],
            "redundancy": work["redundancy"],
        }


def _basis(work: Plain, rough: bool, readings: Readings, children: list[Answer]) -> Plain:
    blocks = [
        {"bus": child.bus, "ties": child.ties, "schur": child.schur}
        if child.factored
        else work["basis"]["children"][index]
        for index, child in enumerate(children)
    ]
    kept = {name: work[name] for name in ("state", "snapshot", "rejected")}
    return {**kept, "sigma": readings.sigma, "rough": rough, "children": blocks}


def _joined(own: Answer, children: list[Answer]) -> Answer:
    parts = [own, *children]
    suspects, evidence = strongest(
        np.concatenate([part.suspects for part in parts]),
        np.concatenate([part.evidence.reshape(-1, 2) for part in parts]),
    )
    sums = {
        name: sum(getattr(part, name) for part in parts) for name in ("cost", "rows", "changed", "pointer")
    }
    gains = sum((child.gains.reshape(own.gains.shape) for child in children), own.gains)
    earliest, latest = min(part.earliest for part in parts), max(part.latest for part in parts)
    return replace(
        own, gains=gains, earliest=earliest, latest=latest, suspects=suspects, evidence=evidence, **sums
    )
