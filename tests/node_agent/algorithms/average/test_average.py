"""The averaging family. The reference is NumPy's mean of the pooled rows."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import orchestrator
from node_agent.errors import InputError
from node_agent.runtime.host import Host
from orchestrator.conformance import check_conformance
from orchestrator.core.experiment import Experiment
from orchestrator.scenario import loading

NAMES = ["consensus", "gossip", "push-sum", "tree-average"]
HARSH = {"link_loss": 0.3, "sleep": 0.2, "delay": 2}
ROWS = {"a": [1.0, 2.0, 6.0], "b": [], "c": [-40.0], "d": [], "e": [3.0] * 20, "f": [0.5, 11.0]}


def named(*names):
    return [{"name": name} for name in names]


def means(result):
    return np.array([estimate["mean"] for estimate in result.node_estimates.values()])


def mean_of(nodes):
    return np.mean([value for node in nodes for value in ROWS[node]])


def generated(name, size=6, **more):
    problem = {"kind": "average", "dimension": 2}
    return {"network": {"kind": "ring", "nodes": size}, "problem": problem, "algorithms": named(name), **more}


def start(scenario):
    experiment = Experiment(loading.load(scenario))
    task = experiment.first.task(experiment.scenario.entries[0])
    nodes = np.arange(task.job.topology.size)
    data = [task.data(node) for node in nodes]
    return Host(task.job, task.algorithm, nodes, data), np.concatenate([own["rows"] for own in data])


def advance(host, rounds=1):
    for _ in range(rounds):
        host.emit(host.round + 1)
        host.absorb()
    return np.array(host.snapshot().estimates)


@pytest.fixture
def table(tmp_path):
    lines = [f"{node},{value}" for node, values in ROWS.items() for value in values or ["NA"]]
    (tmp_path / "rows.csv").write_text("\n".join(["node,t", *lines]))
    problem = {"kind": "average", "data": str(tmp_path / "rows.csv"), "node_column": "node", "columns": ["t"]}
    return {"network": {"kind": "ring"}, "problem": problem}


def test_conformance(table):
    check_conformance(table | {"faults": HARSH | {"duplicate": 0.1}, "algorithms": named(*NAMES)}, rounds=60)


@pytest.mark.parametrize("faults", [{}, {"sleep": 0.2}])
def test_unequal_and_empty_tables(table, faults):
    for result in orchestrator.run(table | {"algorithms": named(*NAMES), "faults": faults}):
        assert result.status == "converged"
        np.testing.assert_allclose(means(result), mean_of(ROWS), rtol=0, atol=1e-9)


def test_consensus_is_the_power_of_the_mixing_matrix():
    host, values = start(generated("consensus"))
    mixing = sum(np.roll(np.eye(6), shift, axis=0) for shift in (-1, 0, 1)) / 3
    np.testing.assert_allclose(advance(host, 7), np.linalg.matrix_power(mixing, 7) @ values, atol=1e-14)


@pytest.mark.parametrize("delay", [0, 3])
def test_gossip_only_ever_averages_pairs_of_neighbours(delay):
    host, before = start(generated("gossip", 30, faults={"delay": delay, "duplicate": 0.3 * (not delay)}))
    exchanges, slot, total = 0, delay + 1, before.sum(axis=0)
    before = advance(host, 201)  # the slots have their length by now
    for _ in range(60):
        after = advance(host, slot)
        for node in (after != before).any(axis=1).nonzero()[0]:
            pairs = [(before[node] + before[other % 30]) / 2 for other in (node - 1, node + 1)]
            assert min(np.abs(after[node] - pair).max() for pair in pairs) < 1e-15
            exchanges += 0.5
        np.testing.assert_allclose(after.sum(axis=0), total, atol=1e-13)
        before = after
    assert exchanges > 80


@settings(derandomize=True, max_examples=5, deadline=None, database=None)
@given(st.integers(2, 9), st.integers(0, 999), st.sampled_from([{}, {"duplicate": 0.3}, {"burst_length": 3}]))
def test_exact_under_loss_sleep_and_delay(size, seed, more):
    scenario = generated("push-sum", size, seed=seed, faults=HARSH | more)
    values = start(scenario)[1]
    for result in orchestrator.run(scenario | {"algorithms": named("push-sum", "tree-average")}):
        assert result.status == "converged"
        assert np.abs(means(result) - values.mean(axis=0)).max() < 1e-9


def test_molene(shared):
    import pandas as pd

    files, keys = sorted((shared / "data/molene/stations").iterdir()), ["t", "u", "ff"]
    rows = pd.concat(
        pd.read_csv(file, na_values="mq", usecols=keys, index_col=False) for file in files
    ).dropna()
    problem = {"kind": "average", "data": str(files[0].parent / "*"), "node_column": "numer_sta"}
    problem |= {"columns": keys, "missing": ["mq"]}
    scenario = {"problem": problem, "faults": HARSH, "algorithms": named("push-sum", "tree-average")}
    for result in orchestrator.run(scenario):
        assert result.status == "converged"
        assert np.abs(means(result) - rows[keys].mean().to_numpy()).max() < 1e-9


def test_agreement_on_a_wrong_mean_is_pointed_out():
    result = orchestrator.run(generated("consensus", faults={"link_loss": 0.2}))[0]
    assert result.metrics["disagreement"] < 1e-9 < 1e-3 < result.metrics["reference_gap"]
    assert "The nodes agree, but" in result.notes[0]


@pytest.mark.parametrize("name", ["consensus", "push-sum", "tree-average"])
def test_a_run_does_not_end_before_a_heal_has_had_its_effect(table, name):
    events = [{"round": 1, "partition": ["a", "b", "c"]}, {"round": 512, "heal": True}]
    faults = {"sleep": 0.3, "events": events}
    result = orchestrator.run(table | {"algorithms": named(name), "faults": faults, "record_every": 1})[0]
    assert result.status == "converged"
    np.testing.assert_allclose(means(result), mean_of(ROWS), rtol=0, atol=1e-9)


@pytest.mark.parametrize("name", ["consensus", "gossip", "tree-average"])
def test_each_side_of_a_partition_is_held_to_its_own_mean(table, name):
    faults = {"events": [{"round": 1, "partition": ["a", "b", "c"]}]}
    result = orchestrator.run(table | {"algorithms": named(name), "faults": faults, "rounds": 600})[0]
    np.testing.assert_allclose(means(result)[:, 0], [mean_of("abc")] * 3 + [mean_of("def")] * 3, atol=1e-9)
    assert result.metrics["reference_gap"] < 1e-9


def test_push_sum_stays_sane_while_its_mass_drains_into_a_dead_node():
    scenario = generated("push-sum", rounds=3000, faults={"events": [{"round": 3, "crash": [0]}]})
    result, values = orchestrator.run(scenario)[0], start(scenario)[1]
    assert result.status == "budget"
    assert (values.min(axis=0) < means(result)).all()
    assert (means(result) < values.max(axis=0)).all()


def test_push_sum_pushes_nothing_into_a_link_that_never_works():
    scenario = generated("push-sum", faults={"links": [{"from": 0, "to": 1, "loss": 1.0}]})
    result = orchestrator.run(scenario)[0]
    assert result.status == "converged"
    assert np.abs(means(result) - start(scenario)[1].mean(axis=0)).max() < 1e-9


def test_push_sum_recovers_from_an_old_checkpoint():
    experiment = Experiment(loading.load(generated("push-sum", faults={"link_loss": 0.2})))
    task = experiment.first.task(experiment.scenario.entries[0])
    hosts = [
        Host(task.job, task.algorithm, nodes, [task.data(node) for node in nodes])
        for nodes in np.split(np.arange(6), [1])
    ]
    for round in range(1, 500):
        if round == 3:
            checkpoint = hosts[0].save()
        if round == 100:
            hosts[0].restore(checkpoint)
        sent = [host.emit(round) for host in hosts]
        for host, incoming in zip(hosts, reversed(sent), strict=True):
            host.absorb(incoming)
    expected = task.trial.instance.pooled_data()["rows"].mean(axis=0)
    assert max(np.abs(host.snapshot().estimates - expected).max() for host in hosts) < 1e-9


def test_check_warns_of_a_wrong_mean():
    experiment = Experiment(loading.load(generated("", faults=HARSH, algorithms=named(*NAMES))))
    tasks = map(experiment.first.task, experiment.scenario.entries)
    warning = ["With delay, link_loss it may end on a wrong mean."]
    assert [task.trial.instance.advise(task.algorithm, task.job) for task in tasks] == [
        warning,
        warning,
        [],
        [],
    ]


@pytest.mark.parametrize("name", NAMES)
def test_new_readings_are_taken_in(name):
    host, values = start(generated(name, 4, faults={"sleep": 0.1}))
    advance(host, 50)
    rows = np.vstack([values[2], [[5.0, 7.0], [9.0, -3.0]]])
    host.update_data(2, {"rows": rows})
    assert np.abs(advance(host, 600) - np.vstack([values, rows[1:]]).mean(axis=0)).max() < 1e-9


def test_a_biased_sensor_moves_the_answer_from_the_truth_but_not_from_the_reference():
    result = orchestrator.run(generated("tree-average", faults={"nodes": [{"ids": [1], "bias": 6}]}))[0]
    assert result.metrics["reference_gap"] < 1e-12
    assert result.metrics["msd_db"] == pytest.approx(10 * np.log10(2))


def test_bad_problems(table, tmp_path):
    with pytest.raises(InputError, match=r"problem\.dimension: is for generated data"):
        orchestrator.run(table, overrides={"problem.dimension": 3})
    with pytest.raises(InputError, match=r"problem\.columns: needs `data`"):
        orchestrator.run(generated("gossip"), overrides={"problem.columns": ["t"]})
    (tmp_path / "rows.csv").write_text("node,t\na,1\nb,9.97e36\n")
    with pytest.raises(InputError, match=r"column 't'.*9\.97e\+36"):
        orchestrator.run(table)
