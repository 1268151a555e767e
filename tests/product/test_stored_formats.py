"""What users stored must open in every later release. Never rewrite `format-1`; add a folder beside it."""

import shutil
from pathlib import Path

import numpy as np

import orchestrator
from node_agent.live.checkpoints import read_checkpoint
from node_agent.runtime.host import Host
from orchestrator.experiment import Experiment
from orchestrator.scenario import loading

STORED = Path(__file__).with_name("format-1")


def test_stored_results_open_whole_and_give_a_report(consensor, tmp_path):
    result = orchestrator.load_results(shutil.copytree(STORED / "results", tmp_path / "old"))[0]
    assert result.node_estimates == dict.fromkeys("012", result.estimate)
    assert result.history["bytes"][-1] == sum(result.details.nodes["bytes"]) == result.bytes
    assert consensor("report", "old").returncode == 0


def test_a_stored_checkpoint_goes_on_to_the_stored_answer():
    experiment = Experiment(loading.load(STORED / "results/scenario.toml"))
    task = experiment.first.task(experiment.scenario.entries[0])
    host = Host(task.job, task.algorithm, np.arange(3), [task.data(node) for node in range(3)])
    host.restore(read_checkpoint(STORED / "tree.checkpoint", "kept", [0, 1, 2]).state)
    assert host.round == 3
    for round in range(4, 100):
        host.emit(round)
        host.absorb()
    expected = orchestrator.load_results(STORED / "results")[0].estimate["mean"]
    np.testing.assert_allclose(host.snapshot().estimates, [expected] * 3)
