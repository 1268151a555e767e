"""What users stored must open in every later release. Never rewrite `format-1`; add a folder beside it."""

import json
import shutil
from pathlib import Path

import msgspec
import numpy as np
import pytest

import orchestrator
from node_agent import registry
from node_agent.agent.checkpoints import read_checkpoint, unseal
from node_agent.agent.config import load_config
from node_agent.runtime.host import Host
from node_agent.transport.protocol import Assign
from orchestrator.core.experiment import Experiment
from orchestrator.scenario import loading

STORED = Path(__file__).with_name("format-1")
ESTIMATES = json.loads((STORED / "jobs/estimates.json").read_text())
#: These never settle, so their last estimate depends on the round in which a wave or a token came.
AFTER_AN_INITIALISER = {"consensus-em", "consensus-dcem", "consensus-vb", "ddem", "diffusion-em"}
ON_THE_TREES_CLOCK = {"tree-ls", "incremental-lms"}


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


def test_a_stored_study_gives_its_report(consensor, tmp_path):
    shutil.copytree(STORED / "study", tmp_path / "old")
    assert consensor("report", "old").returncode == 0
    page = (tmp_path / "old/report.html").read_text(encoding="utf-8")
    assert "push-sum" in page
    assert "faults.link_loss" in page


def host_of(assign):
    algorithm = msgspec.convert(assign.job.parameters, registry.find(assign.job.algorithm))
    return Host(assign.job, algorithm, np.array(assign.nodes), assign.data), algorithm


@pytest.mark.parametrize("checkpoint", [None, "early", "late"])
@pytest.mark.parametrize("name", ESTIMATES)
def test_a_stored_job_goes_on_from_its_checkpoint_to_the_stored_estimate(name, checkpoint):
    assign = unseal((STORED / f"jobs/{name}.job").read_bytes(), Assign)
    host, algorithm = host_of(assign)
    if checkpoint:
        path = STORED / f"jobs/{name}.{checkpoint}.checkpoint"
        host.restore(read_checkpoint(path, assign.run, assign.nodes).state)
        assert host.round > 0
    for round in range(host.round + 1, assign.job.rounds + 1):
        host.emit(round)
        host.absorb()
    found = registry.describe(algorithm.problem, assign.data[0], host.snapshot().report(0))
    moved = name in ON_THE_TREES_CLOCK or (name in AFTER_AN_INITIALISER and checkpoint != "late")
    for part in ESTIMATES[name].keys() & {"mean", "coefficients", "means", "covariances", "vm", "va_deg"}:
        np.testing.assert_allclose(found[part], ESTIMATES[name][part], atol=0.1 if moved else 1e-6)


def test_a_stored_kit_opens_and_its_jobs_agree_on_the_mean():
    kits = [load_config(path, {}) for path in sorted(STORED.glob("fleet/devices/*/agent.toml"))]
    assert [kit.nodes for kit in kits] == [["0"], ["1"], ["2"]]
    assigns = [unseal(Path(kit.job).read_bytes(), Assign) for kit in kits]
    hosts = [host_of(assign)[0] for assign in assigns]
    for round in range(1, 200):
        sent = [message for host in hosts for message in host.emit(round)]
        for host in hosts:
            host.absorb([message for message in sent if message.sender in host.remote_neighbours])
    mean = np.concatenate([assign.data[0]["rows"] for assign in assigns]).mean(axis=0)
    np.testing.assert_allclose([host.snapshot().estimates[0] for host in hosts], [mean] * 3)
