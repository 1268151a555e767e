"""A host takes a wave's E-step for many nodes at once, and no node can tell."""

import os
import subprocess
import sys

import numpy as np
import pytest

import orchestrator
from node_agent.algorithms.mixture.maths.cells import Cells
from node_agent.algorithms.mixture.maths.local_data import Fitting
from orchestrator.conformance import run_in_blocks
from orchestrator.core.experiment import Experiment
from orchestrator.scenario import loading

SIZES = [0, 2, 37, 40, 130, 140, 141, 700]


def ragged(algorithm, mixing, **more):
    groups = [{"nodes": 1, "samples_per_node": size, "weights": [1, 1, size % 3]} for size in SIZES]
    problem = {"kind": "mixture", "means": [[0, 0], [2.5, 1], [6, -3]], "groups": groups, "mixing": mixing}
    return {"problem": problem, "algorithms": [{"name": algorithm}], **more}


@pytest.mark.parametrize(("algorithm", "mixing"), [("tree-em", "local"), ("tree-vb", "shared")])
def test_a_node_gets_the_same_bits_in_a_batch_as_alone(algorithm, mixing):
    events = [{"round": 60, "crash": [5]}]
    loaded = loading.load(ragged(algorithm, mixing, faults={"link_loss": 0.1, "events": events}), {})
    task, nodes = Experiment(loaded).first.task(loaded.entries[0]), np.arange(len(SIZES))
    for rounds in (55, 330):
        together, alone = (run_in_blocks(task, blocks, rounds) for blocks in ([nodes], list(nodes[:, None])))
        assert together.ready.any()
        assert [one.tobytes() for one in together.estimates] == [one.tobytes() for one in alone.estimates]
        assert together.meter.bytes.tolist() == alone.meter.bytes.tolist()


def test_the_simulator_makes_one_pass_for_each_wave(monkeypatch):
    passes, evaluate = [], Fitting.evaluate

    def counted(fitting, *arguments):
        passes.append(len(fitting.local.tables))
        return evaluate(fitting, *arguments)

    monkeypatch.setattr(Fitting, "evaluate", counted)
    assert orchestrator.run(ragged("tree-em", "local"))[0].status == "converged"
    assert set(passes) == {len(SIZES)}


@pytest.mark.parametrize(("share", "groups"), [(0.5, 1), (0.6, 6)])
def test_groups_of_nodes_are_pooled_only_if_they_differ_by_chance(share, groups):
    random, owners = np.random.default_rng(0), np.arange(6000) % 6
    far = random.random(6000) < np.where(owners < 3, share, 1 - share)
    rows = random.normal(size=(6000, 2)) + 5 * far[:, None]
    assert len(Cells.of(rows, 50, owners).pooled().shares) == groups


def test_another_processor_s_rounding_changes_no_byte():
    code = (
        "import consensor\n"
        "for seed in (1, 11, 12, 23):\n"
        "    print(consensor.run('testbed', algorithms=['tree-em'], overrides={'seed': seed})[0].bytes)"
    )
    own, oldest = (
        subprocess.check_output([sys.executable, "-c", code], env=os.environ | kernels)
        for kernels in ({}, {"OPENBLAS_CORETYPE": "Nehalem"})
    )
    assert own == oldest
