"""Long delays take memory for each sender, not for each link, and what cannot fit is refused."""

import tracemalloc

import pytest

import orchestrator
from node_agent.errors import InputError
from orchestrator.core.dry_run import dry_run
from orchestrator.core.experiment import Experiment
from orchestrator.scenario import loading


def delayed(nodes, dimension, delay, kind):
    return {
        "rounds": 2 * delay,
        "network": {"nodes": nodes, "kind": kind},
        "problem": {"kind": "linear", "dimension": dimension},
        "faults": {"delay": delay},
        "algorithms": [{"name": "atc-lms"}],
    }


def test_a_payload_in_flight_is_kept_once():
    orchestrator.run(delayed(3, 2, 1, "complete"))  # so that imports are not counted
    tracemalloc.start()
    orchestrator.run(delayed(20, 200, 100, "complete"))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    copies_on_edges = 20 * 19 * 200 * 8 * 100 / 2
    assert peak < copies_on_edges / 2


def test_check_refuses_what_would_not_fit():
    with pytest.raises(InputError, match=r"faults\.delay: the messages in flight would take 3\.2 GB"):
        list(dry_run(Experiment(loading.load(delayed(400, 1000, 1000, "ring")))))
