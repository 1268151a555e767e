"""An area's part in exact least squares: obey the root's question, then answer it.

All that an area remembers is in `work`, plain data whose arrays are replaced and never altered.
`work["basis"]` says how its factorisation was made, so that the same one can be made after a restart.

Observability is tested by a probe: a made-up error in every state, put through the same iteration as the
estimate. The measurements remove it wherever they determine the state, and what is left marks the rest.
It is put through the `skeleton` first, to choose the rows that can be used, and then through the model.
"""

import numpy as np
from msgspec.structs import replace
from scipy import sparse

from node_agent.algorithms.grid.maths.frontal import Front, Layout
from node_agent.algorithms.grid.maths.model import (
    REFERENCE_SIGMA,
    ROUGH_SCALE,
    VA,
    Model,
    Readings,
    Tangent,
    polar,
)
from node_agent.algorithms.grid.maths.observability import (
    TRACE,
    new_probe,
    open_pairs,
    skeleton,
    unusable_rows,
)
from node_agent.algorithms.grid.maths.waves import (
    CRITICAL,
    NO_TAGS,
    Answer,
    Do,
    Question,
    symmetric,
    triangle,
)
from node_agent.arrays import NO_VALUES, Floats, Ints, Plain

# A residual is wild if it is both so many sigmas and so great a change of state; or, when rough, so many of
# its larger sigmas.
WILD_SIGMAS, WILD_STATE, WILD_ROUGH = 100, 0.002, 5
LONGEST_STEP = np.array([0.5, 1e3])


class Area:
    """The steps of one area, with caches that its `work` can rebuild."""

    def __init__(self, data: Plain) -> None:
        self.data, self.model = data, Model(data)
        self._measured_angles = np.flatnonzero((data["kind"] == VA) & (data["channel"] >= 0))
        self._layout: tuple[list[bytes], Layout] | None = None
        self._front: tuple[Plain, Front] | None = None
        self._readings: tuple[tuple[int, bytes], Readings] | None = None

    def start(self) -> Plain:
        work = dict.fromkeys(("step", "probe", "errors"), np.zeros((self.model.buses, 2)))
        return work | {
            "state": self.model.flat(),
            "snapshot": 0,
            "rejected": NO_TAGS,
            "dropped": NO_TAGS,
            "unusable": NO_TAGS,
            "redundancy": np.zeros(self.model.rows),
            "basis": None,
            "partial": None,
            "results": [],
            "steps": 0,
        }

    def obey(self, work: Plain, question: Question) -> list[Question]:
        """Act on a question. If it has boundary values, return its form for each child."""
        do, parcels = question.do, []
        if do & (Do.STEP | Do.SPREAD):
            front = self._recall(work["basis"])
            parcels = [replace(question) for _ in front.layout.children]
            if do & Do.SPREAD:
                self._spread(work, front, question, parcels)
            if do & Do.STEP:
                self._step(work, front, question, parcels)
        if do & Do.RETREAT:
            work["step"] = work["step"] / 2
            work["state"] = work["state"] - work["step"]
        if do & Do.PUBLISH:
            work["results"] = [*work["results"][: work["snapshot"]], self._result(work, question.outcome)]
        self._take_up(work, question)
        return parcels

    def answer(self, work: Plain, question: Question, children: list[Answer]) -> Answer:
        """Add this area's rows to its children's equations, and eliminate the buses that are complete."""
        do, snapshot, readings = question.do, work["snapshot"], self._read(work)
        factored = _is_stale(work["basis"], do, readings) or any(child.factored for child in children)
        if factored:
            work["basis"] = _basis(work, do & (Do.SURVEY | Do.ROUGH), readings, children)
        front = self._recall(work["basis"])
        moved, rows = float(abs(work["step"]).max(initial=0)), int(np.count_nonzero(readings.sigma < np.inf))
        total = Answer(
            NO_VALUES, NO_VALUES, 0.0, moved, rows, snapshot, snapshot, unusable=len(work["unusable"])
        )
        sides = self._survey(work, front) if do & Do.SURVEY else self._sides(work, question, front, total)
        for places, child in zip(front.layout.children, children, strict=True):
            sides[places] += child.sides.reshape(len(places), sides.shape[1])
        work["partial"], total.sides, total.gains = front.factor.reduce(sides)
        if factored:
            total.factored, total.schur = 1, triangle(front.factor.schur())
            total.bus, total.ties = front.layout.bus, front.layout.ties
        if do & Do.BEGIN:
            self._compare_snapshot(work, readings, total)
        for child in children:
            total.include(child)
        return total

    def _take_up(self, work: Plain, question: Question) -> None:
        """Choose the rows, the state and the probe that the answer is to start from."""
        do = question.do
        if do & Do.BEGIN:
            work.update(snapshot=question.snapshot, rejected=NO_TAGS)
        if do & Do.FLAT:
            work["state"] = self.model.flat()
        if question.turn:
            work["state"] = work["state"] + np.outer(self.data["floating"], (0, question.turn))
        if do & Do.REJECT:
            work["rejected"] = np.union1d(work["rejected"], self._rows_of(question.channels))
        if do & Do.DROP:
            work["dropped"] = np.union1d(work["dropped"], work["unusable"])
        elif _is_new_survey(do):
            work["dropped"] = NO_TAGS
        if do & Do.ROUGH or _is_new_survey(do):
            work["probe"] = new_probe(self.data["bus"])

    def _spread(self, work: Plain, front: Front, question: Question, parcels: list[Question]) -> None:
        variances, work["redundancy"], blocks = front.spread(symmetric(question.covariance))
        of_reference = np.outer(~self.data["floating"], (0, REFERENCE_SIGMA**2))
        work["errors"] = np.sqrt(abs(variances.reshape(-1, 2) - of_reference))
        for parcel, block in zip(parcels, blocks, strict=True):
            parcel.covariance = triangle(block)

    def _step(self, work: Plain, front: Front, question: Question, parcels: list[Question]) -> None:
        whole = front.factor.extend(work["partial"], question.step.reshape(-1, work["partial"].shape[1]))
        for parcel, places in zip(parcels, front.layout.children, strict=True):
            parcel.step = whole[places]
        step = whole[:, 0][front.layout.own].reshape(-1, 2)
        if abs(step).max(initial=0) > LONGEST_STEP[0]:
            step = step.clip(-LONGEST_STEP, LONGEST_STEP)
        if whole.shape[1] > 1:
            work["probe"] = work["probe"] + whole[front.layout.own, 1].reshape(-1, 2)
        if work["basis"]["stage"] == Do.SURVEY:
            work["unusable"] = unusable_rows(self.model, self._read(work), work["probe"])
        else:
            work.update(state=work["state"] + step, step=step, steps=work["steps"] + 1)

    def _linearise(self, work: Plain, rough: bool) -> tuple[Tangent, float]:
        """The tangent, and the cost.

        A wild reading loses weight, so that it cannot drag the state into another valley before it is found.
        None survives the test for bad data, so the answer is still that of plain least squares.
        """
        readings = self._read(work)
        tangent = Tangent(self.model, work["state"], readings, rough=rough)
        if not self.data["reject"] or abs(tangent.residual).max(initial=0) < WILD_SIGMAS:
            return tangent, float(tangent.residual @ tangent.residual)
        limit = np.maximum(WILD_SIGMAS, WILD_STATE * readings.sensitivity / readings.sigma)
        excess = np.maximum(1, abs(tangent.residual) / (WILD_ROUGH * ROUGH_SCALE if rough else limit))
        tangent.weigh(1 / excess)
        return tangent, float(tangent.residual**2 @ (1 + 2 * np.log(excess)))

    def _survey(self, work: Plain, front: Front) -> Floats:
        sides = np.zeros((front.layout.size, 2))
        sides[front.layout.own, 1] = work["probe"].ravel()
        return -(front.jacobian.T @ (front.jacobian @ sides))

    def _sides(self, work: Plain, question: Question, front: Front, total: Answer) -> Floats:
        tangent, total.cost = self._linearise(work, rough=bool(question.do & Do.ROUGH))
        if question.do & Do.SCREEN:
            self._screen(work, tangent.residual, question.threshold, total)
        probing, examined = (
            bool(question.do & Do.PROBE),
            len(question.channels) * bool(question.do & Do.EXAMINE),
        )
        sides = np.zeros((front.layout.size, 1 + probing + examined), order="F")
        sides[:, 0][front.layout.own] = tangent.pull(tangent.residual)
        if probing:
            sides[front.layout.own, 1] = -tangent.pull(tangent.jacobian() @ work["probe"].ravel())
        if examined:  # each suspect's row of the Jacobian, if it is this area's
            rows = self._rows_of(question.channels)
            sides[:, 1:] = front.jacobian[rows].T @ (self.data["channel"][rows, None] == question.channels)
        return sides

    def _compare_snapshot(self, work: Plain, readings: Readings, total: Answer) -> None:
        """Say how a new snapshot differs from the state in hand: other meters, or angles turned as one."""
        sigma, snapshot = self.data["sigma"], work["snapshot"]
        total.changed = int((np.isinf(sigma[snapshot]) != np.isinf(sigma[max(0, snapshot - 1)])).any())
        if len(rows := self._measured_angles[readings.sigma[self._measured_angles] < np.inf]):
            off = readings.value[rows] - work["state"][self.data["at"][rows], 1]
            total.east, total.north = float(np.cos(off).sum()), float(np.sin(off).sum())

    def _screen(self, work: Plain, residual: Floats, threshold: float, total: Answer) -> None:
        share, channel = work["redundancy"], self.data["channel"]
        large = np.flatnonzero((residual**2 > threshold**2 * share) & (share > CRITICAL) & (channel >= 0))
        total.accuse(channel[large], np.column_stack([residual[large], share[large]]))

    def _result(self, work: Plain, outcome: int) -> Plain:
        """The area's buses, branches and rows. A state that is not determined has a standard error of NaN."""
        voltage, errors, unknown = polar(work["state"]), work["errors"].copy(), NO_TAGS
        errors[:, 0] *= voltage[:, 0]
        if (doubt := abs(work["probe"]) > TRACE).any():
            errors[doubt[:, 0]], errors[doubt[:, 1], 1] = np.nan, np.nan
            unknown = open_pairs(work["probe"], *self.data["ends"].T)
        rows = {name: work[name] for name in ("rejected", "dropped", "redundancy")}
        return {"outcome": outcome, "voltage": voltage, "errors": errors, "unknown_flows": unknown, **rows}

    def _rows_of(self, channels: Ints) -> Ints:
        return np.flatnonzero(np.isin(self.data["channel"], channels))

    def _read(self, work: Plain) -> Readings:
        without = np.concatenate([work["rejected"], work["dropped"]])
        key = work["snapshot"], without.tobytes()
        if self._readings is None or self._readings[0] != key:
            self._readings = key, self.model.readings(work["snapshot"], without)
        return self._readings[1]

    def _recall(self, basis: Plain) -> Front:
        if self._front is None or self._front[0] is not basis:
            self._front = None  # so that two factorisations are never held at once
            key = [child[name].tobytes() for child in basis["children"] for name in ("bus", "ties")]
            if self._layout is None or self._layout[0] != key:
                self._layout = key, Layout(self.model, basis["children"])
            self._front = basis, Front(self._layout[1], self._jacobian(basis), basis["children"])
        return self._front[1]

    def _jacobian(self, basis: Plain) -> sparse.csr_array:
        if basis["stage"] == Do.SURVEY:
            return skeleton(self.model, self._read(basis))
        return self._linearise(basis, rough=basis["stage"] == Do.ROUGH)[0].jacobian()


def _is_new_survey(do: int) -> bool:
    return do & (Do.SURVEY | Do.STEP) == Do.SURVEY


def _is_stale(basis: Plain | None, do: int, readings: Readings) -> bool:
    if basis is None or basis["stage"] != do & Do.SURVEY or do & (Do.FLAT | Do.REFRESH | Do.ROUGH):
        return True
    return bool(do & (Do.BEGIN | Do.REJECT | Do.DROP)) and not np.array_equal(basis["sigma"], readings.sigma)


def _basis(work: Plain, stage: int, readings: Readings, children: list[Answer]) -> Plain:
    blocks = [
        {"bus": child.bus, "ties": child.ties, "schur": child.schur}
        if child.factored
        else work["basis"]["children"][index]
        for index, child in enumerate(children)
    ]
    kept = {name: work[name] for name in ("state", "snapshot", "rejected", "dropped")}
    return {**kept, "sigma": readings.sigma, "stage": stage, "children": blocks}
