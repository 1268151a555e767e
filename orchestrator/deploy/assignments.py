"""What an agent is told of a task: the job, and its own nodes' data."""

import hashlib

import numpy as np

from node_agent.arrays import Ints, Plain
from node_agent.runtime import wire
from node_agent.transport.protocol import Assign
from orchestrator.core.experiment import Task


def assignment(task: Task, nodes: Ints, run: str, rows: bool = True) -> Assign:
    """Without `rows` the readings are left out, for a device that has its own."""
    topology, ids = task.job.topology, task.trial.network.ids
    known = np.union1d(nodes, topology.senders[topology.in_edges(nodes)[0]])
    data = [task.data(node) for node in nodes.tolist()]
    return Assign(
        run=run,
        job=task.job,
        nodes=nodes.tolist(),
        ids={node: ids[node] for node in known.tolist()},
        data=data if rows else [without_rows(own) for own in data],
        round_s=task.trial.spec.runtime.round_s,
    )


def stored_run(task: Task) -> str:
    """The id of the run that a stored job belongs to. A later orchestrator knows its own task by it."""
    settings = without_rows(task.data(0))
    return hashlib.sha256(wire.encode([task.job, task.trial.network.ids, settings])).hexdigest()[:16]


def without_rows(data: Plain) -> Plain:
    return data | {key: data[key][:0] for key in ("rows", "times") if key in data}
