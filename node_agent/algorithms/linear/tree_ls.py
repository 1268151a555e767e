"""The exact least-squares fit, in one wave of triangular factors on the self-healing tree.

Source: ours.
Update: each subtree answers with the factor of its rows; the root solves. A generator never ends, so there
    each broadcast brings the last fit and asks for all samples up to the root's present round.
Sends: (dimension + 1)(dimension + 2) / 2 values up, and the coefficients down. On a stream, a `Summary`
    goes with both, and the whole factor comes down too.
On loss: repeats until acknowledged. New data, a crash or a heal starts another wave.
"""

from collections.abc import Mapping, Sequence
from typing import ClassVar

import numpy as np

from node_agent import triangles
from node_agent.algorithm import Report, Tick
from node_agent.algorithms.linear.maths import following
from node_agent.algorithms.linear.maths.least_squares import (
    Forgetting,
    OwnSamples,
    RunningFactor,
    aged,
    factor_of,
    merged,
    solve,
)
from node_agent.algorithms.linear.samples import design_of
from node_agent.arrays import NO_VALUES, Floats, Plain
from node_agent.cooperation.tree import Payload, TreeAlgorithm
from node_agent.data.summary import Summary
from node_agent.network.topology import View
from node_agent.status import Status


class LastFit(RunningFactor):
    fit: Floats = NO_VALUES
    unique: int = 0
    until: int = 0  # the last of a generator's rounds that it holds


class TreeLs(TreeAlgorithm[OwnSamples, LastFit], frozen=True, kw_only=True):
    """A broadcast's tags: whether its fit is unique, the last round in that fit, and the last to ask for."""

    name: ClassVar[str] = "tree-ls"
    problem: ClassVar[str] = "linear"
    holds_factor: ClassVar[bool] = True

    forgetting: Forgetting = None

    def prepare(self, data: Plain, view: View) -> OwnSamples:
        return OwnSamples.of(data, view, view.nodes, self.forgetting)

    def remember(self, local: OwnSamples) -> LastFit:
        return LastFit()

    def convergecast(
        self,
        local: OwnSamples,
        memory: LastFit,
        broadcast: Payload | None,
        answers: Mapping[int, Payload],
        tick: Tick,
    ) -> Payload:
        memory.round = tick.round
        if local.generator and broadcast is None:
            return Payload()
        summaries = [_summary_in(answer, local) for answer in answers.values() if answer.packed]
        if local.feed:
            summaries.append(local.feed.tell())
            factor = factor_of(aged(design_of(local.feed.told, local.intercept), self.forgetting))
        else:
            factor = local.until(broadcast.tags[-1] if broadcast else 0, memory)
        if answers:
            factor = merged(
                factor, [np.concatenate([triangles.upper(one.values) for one in answers.values()])]
            )
        return Payload(
            triangles.packed(factor), packed=Summary.merged(summaries).pack() if summaries else b""
        )

    def decide(
        self, local: OwnSamples, memory: LastFit, broadcast: Payload | None, total: Payload
    ) -> Payload:
        fit, unique = NO_VALUES, False
        if total.values.any():  # else only relays are within reach
            fit, unique = solve(triangles.upper(total.values))
        if local.generator:
            return Payload(fit, (int(unique), broadcast.tags[-1] if broadcast else 0, memory.round))
        if not total.packed:
            return Payload(fit, (int(unique), 0, 0), final=True)
        summary, lag = _summary_in(total, local), 0.0
        if len(fit) and len(memory.fit):
            lag = float(np.abs(following.standard_units(summary, local.intercept) @ (fit - memory.fit)).max())
        summary.slack = local.feed.slack_after(summary, lag) if local.feed else 1.0
        values = np.concatenate([fit, total.values]) if len(fit) else fit
        return Payload(values, (int(unique), 0, 0), final=True, packed=summary.pack())

    def descend(
        self, local: OwnSamples, memory: LastFit, broadcast: Payload, children: Sequence[int]
    ) -> Payload:
        fit, factor = np.split(broadcast.values, [len(local.factor) - 1])
        if len(fit) or broadcast.final:
            memory.fit, memory.unique, memory.until = fit, broadcast.tags[0], broadcast.tags[1]
        if local.feed and broadcast.packed:
            summary = _summary_in(broadcast, local)
            following.take_in(local, local.feed, summary, fit, triangles.upper(factor), self.influence)
        return broadcast

    def influence(self, parameters: Floats, rows: Floats) -> Floats:
        return following.influence(parameters, rows, self.forgetting)

    def estimate(self, local: OwnSamples, memory: LastFit) -> Report:
        if not len(memory.fit):
            return Report(NO_VALUES)
        if local.generator:
            return Report(memory.fit, details={"until": memory.until})
        return Report(memory.fit, status=None if memory.unique else Status.UNOBSERVABLE)

    def row_count(self, local: OwnSamples, memory: LastFit) -> int | None:
        if local.generator:
            return None
        return len(local.feed.told) if local.feed else local.rows

    def newest(self, local: OwnSamples, memory: LastFit) -> float:
        return local.feed.told_newest if local.feed else 0.0


def _summary_in(payload: Payload, local: OwnSamples) -> Summary:
    return Summary.unpack(payload.packed, len(local.factor) - local.intercept)
