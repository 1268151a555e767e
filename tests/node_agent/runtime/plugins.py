"""Small algorithms that exercise the engine's shapes."""

import numpy as np

from node_agent.algorithm import BatchAlgorithm, BatchReport, Broadcast, Message, NodeAlgorithm, Report
from node_agent.algorithms.average.tree_average import TreeAverage
from node_agent.cooperation.ring import TokenAlgorithm


class Ragged(NodeAlgorithm):
    """Sends each neighbour as many values as that neighbour's number, and keeps the longest it hears."""

    name, problem = "ragged", "average"

    def init(self, local):
        return {"longest": 0}

    def emit(self, local, state, tick):
        return state, [Message(np.ones(neighbour), to=neighbour) for neighbour in local.view.neighbours]

    def absorb(self, local, state, inbox, tick):
        return {"longest": max([state["longest"], *(message.values.sum() for message in inbox)])}

    def report(self, local, state):
        return Report(np.array([state["longest"]]))


class TokenMean(TokenAlgorithm):
    """One lap adds up the rows."""

    name, problem = "token-mean", "average"

    def visit(self, local, memory, token, lap, tick):
        rows = local.data["rows"]
        own = np.append(rows.sum(axis=0), len(rows))
        return (token, True) if lap else (own + token if len(token) else own, False)

    def finish(self, local, memory, token):
        memory["mean"] = token[:-1] / token[-1]

    def estimate(self, local, memory):
        return Report(memory.get("mean", np.empty(0)))


class FirstMean(TreeAverage):
    once = True


class Opened(BatchAlgorithm):
    """Holds what its initialiser found."""

    name, problem = "opened", "average"

    def initialiser(self, data):
        return FirstMean()

    def init(self, local):
        return {"mean": np.zeros((len(local.data), 1))}

    def start(self, local, state, initialisers):
        mean = state["mean"].copy()
        mean[list(initialisers)] = [report.estimate for report in initialisers.values()]
        return {"mean": mean}

    def emit(self, local, state, tick):
        return state, Broadcast(state["mean"])

    def absorb(self, local, state, inbox, tick):
        return {"mean": inbox.mix(state["mean"])}

    def report(self, local, state):
        return BatchReport(state["mean"])


class Cheat(Opened):
    """Averages over its whole batch, which no device could."""

    name = "cheat"

    def absorb(self, local, state, inbox, tick):
        own = np.array([data["rows"][0] for data in local.data])
        return {"mean": np.zeros_like(own) + own.mean(axis=0)}


class Explodes(Opened):
    name = "explodes"

    def absorb(self, local, state, inbox, tick):
        return {"mean": (1 + state["mean"] ** 2) * 1e10}
