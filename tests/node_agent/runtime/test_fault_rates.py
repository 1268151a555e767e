"""Each fault happens as often as the scenario says, as an algorithm of either shape sees it.

The probes send their round and note all that they see. A rate must be within 4.5 standard errors.
"""

from collections import Counter
from types import SimpleNamespace

import numpy as np
import pytest
from scipy import stats

import orchestrator
from node_agent.algorithm import BatchAlgorithm, BatchReport, Broadcast, Message, NodeAlgorithm
from node_agent.errors import InputError
from node_agent.runtime import keyed, wire
from node_agent.runtime.host import Host
from orchestrator.core.experiment import Experiment
from orchestrator.scenario import loading

PAYLOAD = np.array([1.0, -0.3, 0.0123, 0.77])
RING = {"kind": "ring", "nodes": 20}
FIELD = {"kind": "geometric", "nodes": 30, "radio_range": 4.0}


class BatchProbe(BatchAlgorithm, frozen=True, kw_only=True):
    log: object

    def init(self, local):
        return {"nothing": np.zeros(len(local.data))}

    def emit(self, local, state, tick):
        self.log.awake[tick.round - 1], self.log.working[tick.round - 1] = tick.awake, tick.working
        return state, Broadcast(np.tile(PAYLOAD, (len(local.data), 1)))

    def absorb(self, local, state, inbox, tick):
        edges = (inbox.arrived & tick.awake[local.view.receivers]).nonzero()[0]
        self.log.mail += zip(
            edges.tolist(), inbox.sent[edges].tolist(), [tick.round] * len(edges), strict=True
        )
        self.log.values += list(inbox.values[edges])
        return state

    def report(self, local, state):
        return BatchReport(state["nothing"][:, None])


class NodeProbe(NodeAlgorithm, frozen=True, kw_only=True):
    log: object

    def init(self, local):
        return {}

    def emit(self, local, state, tick):
        place = tick.round - 1, local.view.node
        self.log.awake[place], self.log.working[place] = True, not tick.idle
        return state, [Message(PAYLOAD)]

    def absorb(self, local, state, inbox, tick):
        for message in inbox:
            self.log.mail.append((self.log.edges[message.sender, local.view.node], message.sent, tick.round))
            self.log.values.append(message.values)
        return state


either_shape = pytest.mark.parametrize("probe", [BatchProbe, NodeProbe])


def task_of(network, faults, problem=None):
    table = {"network": network, "problem": problem or {"kind": "average"}, "faults": faults}
    experiment = Experiment(loading.load(table | {"algorithms": [{"name": "consensus"}]}))
    return experiment.first.task(experiment.scenario.entries[0])


def watch(probe=BatchProbe, network=RING, rounds=300, **faults):
    """`awake` and `working` are (rounds, nodes); `heard` is (rounds, edges), by the round of sending."""
    task = task_of(network, faults)
    network = task.trial.network
    pairs = zip(network.senders.tolist(), network.receivers.tolist(), strict=True)
    log = SimpleNamespace(
        mail=[], values=[], network=network, edges={pair: i for i, pair in enumerate(pairs)}
    )
    log.awake, log.working = np.zeros((2, rounds, network.size), bool)
    log.host = Host(task.job, probe(log=log), np.arange(network.size), [{}] * network.size)
    for round in range(1, rounds + 1):
        log.host.emit(round)
        log.host.absorb()
    edges, log.sent, log.arrived = np.array(log.mail).reshape(-1, 3).T
    log.heard = np.zeros((rounds, len(log.edges)), bool)
    log.heard[log.sent - 1, edges] = True
    return log


def assert_rate(events, rate, independent=1.0):
    """`independent` is the share of the events that count as independent draws."""
    error = np.sqrt(rate * (1 - rate) / (np.size(events) * independent))
    assert abs(np.mean(events) - rate) <= 4.5 * error


@either_shape
def test_loss_is_independent_by_direction_round_and_link(probe):
    log = watch(probe, link_loss=0.3)
    lost = ~log.heard
    assert_rate(lost, 0.3)
    assert_rate(lost & lost[:, log.network.reverse], 0.09, 0.5)
    assert_rate(lost[1::2] & lost[::2], 0.09)
    assert_rate(lost[:, 1::2] & lost[:, ::2], 0.09)


@either_shape
def test_a_sleeper_neither_sends_nor_hears(probe):
    log = watch(probe, sleep=0.25)
    assert_rate(log.awake, 0.75)
    assert (log.heard == log.awake[:, log.network.senders] & log.awake[:, log.network.receivers]).all()


@either_shape
def test_an_idle_node_still_exchanges(probe):
    log = watch(probe, idle=0.4)
    assert_rate(log.working, 0.6)
    assert log.heard.all()


def test_faults_of_different_kinds_are_independent():
    log = watch(sleep=0.3, idle=0.3, link_loss=0.3)
    assert_rate(log.working, 0.49)
    assert_rate(log.heard, 0.7**3, 0.3)


def test_rates_for_nodes_and_links():
    nodes = [{"ids": ["3"], "sleep": 0.6}, {"ids": [8], "idle": 0.7, "link_loss": 0.5}]
    links = [
        {"from": "8", "to": "9", "loss": 0.8},
        {"from": "12", "to": "13", "loss": 0.4, "both_ways": True},
    ]
    log = watch(rounds=1000, link_loss=0.1, nodes=nodes, links=links)
    assert_rate(log.awake[:, 3], 0.4)
    assert_rate(log.working[:, 8], 0.3)
    assert np.delete(log.working, [3, 8], axis=1).all()
    for pair, loss in {(8, 9): 0.8, (8, 7): 0.5, (9, 8): 0.1, (12, 13): 0.4, (13, 12): 0.4}.items():
        assert_rate(~log.heard[:, log.edges[pair]], loss)


def test_loss_grows_with_the_square_of_distance():
    log = watch(network=FIELD, distance_loss=0.8, link_loss=0.1)
    places = log.network.positions
    lengths = np.linalg.norm(places[log.network.senders] - places[log.network.receivers], axis=1)
    delivery = 0.9 * (1 - 0.8 * (lengths / 4.0) ** 2)
    for band in (lengths < 2, (lengths >= 2) & (lengths < 3.3), lengths >= 3.3):
        assert_rate(log.heard[:, band], delivery[band].mean())


def test_measured_links(tmp_path):
    table = tmp_path / "links.csv"
    table.write_text("from,to,delivery\n0,1,0.9\n1,0,0.3\n4,5,0.6\n0,10,0.5\n77,1,0.5\n")
    log = watch(rounds=1000, link_table=str(table))
    for pair, delivery in {(0, 1): 0.9, (1, 0): 0.3, (4, 5): 0.6, (5, 4): 0.6, (7, 8): 1.0}.items():
        assert_rate(log.heard[:, log.edges[pair]], delivery)
    assert "covers 2 of 20 links; it names nodes that the network lacks: 77" in log.network.notes[-1]


def test_an_edges_file_gives_its_own_rates(tmp_path):
    table = tmp_path / "edges.csv"
    table.write_text("from,to,delivery\n0,1,0.8\n1,2,0.4\n")
    log = watch(network={"kind": "edges", "file": str(table)}, rounds=1000)
    assert_rate(log.heard[:, log.edges[1, 0]], 0.8)
    assert_rate(log.heard[:, log.edges[1, 2]], 0.4)


@either_shape
def test_bursts_keep_the_rate_and_last_as_long_as_asked(probe):
    lost = ~watch(probe, rounds=600, link_loss=0.25, burst_length=6).heard
    assert_rate(lost, 0.25, independent=1 / 8)
    assert_rate(~lost[1:][lost[:-1]], 1 / 6)
    assert_rate(lost[1:][~lost[:-1]], 1 / 18)


def test_delays_are_equally_likely():
    log = watch(NodeProbe, delay=3)
    early = log.sent <= 297
    assert early.sum() == 297 * 40
    for delay in range(4):
        assert_rate((log.arrived - log.sent)[early] == delay, 0.25)


def test_a_batch_gets_the_newest_of_what_a_node_would():
    faults = {"delay": 3, "duplicate": 0.3, "link_loss": 0.2, "sleep": 0.1, "clock_skew": 0.3}
    newest = {}
    for edge, sent, arrived in watch(NodeProbe, rounds=100, **faults).mail:
        newest[edge, arrived] = max(sent, newest.get((edge, arrived), 0))
    batch = watch(BatchProbe, rounds=100, **faults)
    assert {(edge, arrived): sent for edge, sent, arrived in batch.mail} == newest


def test_duplicates_come_one_round_later():
    log = watch(NodeProbe, duplicate=0.2)
    copies = Counter((edge, sent) for edge, sent, _ in log.mail if sent < 300)
    assert_rate(np.array(list(copies.values())) == 2, 0.2)
    assert set(log.arrived - log.sent) == {0, 1}


@either_shape
@pytest.mark.parametrize("aligned", [True, False])
def test_duty_cycles(probe, aligned):
    network = {"kind": "ring", "nodes": 200}
    awake = watch(probe, network, rounds=15, duty_cycle={"period": 5, "awake": 3, "aligned": aligned}).awake
    assert (awake[5:] == awake[:-5]).all()
    assert (awake[:5].sum(axis=0) == 3).all()
    for round, on in enumerate(awake[:5]):
        assert_rate(on, float(round < 3) if aligned else 0.6)


def test_slow_clocks_skip_rounds_but_lose_no_mail():
    log = watch(NodeProbe, {"kind": "ring", "nodes": 100}, rounds=100, clock_skew=0.4)
    assert stats.kstest(1 - log.awake.mean(axis=0), "uniform", (0, 0.4)).pvalue > 1e-3
    assert (log.heard == log.awake[:, log.network.senders])[:-1].all()


@either_shape
def test_noise_is_normal_and_each_receiver_hears_its_own(probe):
    noise = np.array(watch(probe, rounds=60, noise=0.05).values) - PAYLOAD
    assert stats.kstest(noise.ravel(), "norm", (0, 0.05)).pvalue > 1e-3
    assert np.abs(np.corrcoef(noise.T) - np.eye(4)).max() < 4.5 / np.sqrt(len(noise))
    assert len(np.unique(noise, axis=0)) == len(noise)


@either_shape
@pytest.mark.parametrize("bits", [2, 5, 12])
def test_payloads_are_quantised_and_counted_so(probe, bits):
    log = watch(probe, rounds=3, bits=bits)
    levels = 2 ** (bits - 1) - 1
    np.testing.assert_allclose(log.values, np.tile(np.rint(PAYLOAD * levels) / levels, (120, 1)), atol=1e-15)
    assert log.host._around.meter.bytes.sum() == 60 * (wire.HEADER_BYTES + 4 + np.ceil(4 * bits / 8))


@either_shape
def test_late_joiners_and_events(probe):
    events = [
        {"round": 4, "crash": ["2"], "sleep": ["6"], "rounds": 3},
        {"round": 8, "restart": ["2"], "partition": ["10", "11"], "cut": [["14", "15"]]},
        {"round": 11, "heal": True},
    ]
    log = watch(probe, rounds=12, nodes=[{"ids": ["0"], "joins": 5}], events=events)
    awake = np.ones((12, 20), bool)
    awake[:4, 0] = awake[3:7, 2] = awake[3:6, 6] = False
    heard = awake[:, log.network.senders] & awake[:, log.network.receivers]
    for one, two in [(9, 10), (11, 12), (14, 15)]:
        heard[7:10, [log.edges[one, two], log.edges[two, one]]] = False
    assert (log.awake == awake).all()
    assert (log.heard == heard).all()


def test_moving_nodes_meet_as_often_as_their_circles_allow():
    log = watch(network=FIELD, rounds=1500, movement={"radius": 0.6, "period": 7})
    homes, random = log.network.positions, np.random.default_rng(0)
    apart = (homes[log.network.senders] - homes[log.network.receivers]) @ [1, 1j]
    turns = np.exp(2j * np.pi * random.random((2, 4000, 1)))
    expected = (np.abs(apart + 0.6 * (turns[0] - turns[1])) <= 4.0).mean(axis=0)
    assert (np.abs(apart) > 4.0).any()
    assert np.quantile(np.abs(log.heard.mean(axis=0) - expected), 0.9) < 0.03
    assert (log.heard == log.heard[:, log.network.reverse]).all()


@pytest.mark.parametrize(
    ("problem", "column"),
    [
        ({"kind": "average", "dimension": 3}, slice(None)),
        ({"kind": "linear", "samples_per_node": 9}, -1),
        ({"kind": "mixture", "components": 2, "means": [[0], [5]], "covariances": [[[1]], [[1]]]}, 0),
    ],
)
def test_stuck_and_biased_sensors(problem, column):
    def readings(faults):
        trial = Experiment(loading.load({"network": RING, "problem": problem, "faults": faults})).first
        return [trial.instance.node_data(node)["rows"][:, column] for node in range(3)]

    sound, faulty = readings({}), readings({"nodes": [{"ids": [0], "stuck": 7}, {"ids": [1], "bias": -2}]})
    assert (faulty[0] == 7).all()
    np.testing.assert_allclose(faulty[1], sound[1] - 2, atol=1e-12)
    np.testing.assert_array_equal(faulty[2], sound[2])


def test_keyed_normals_are_white_across_rounds_ids_and_places():
    draws = keyed.Keyed(5, "test", np.arange(40), width=6)
    normals = draws.normals(np.arange(1, 3001))
    np.testing.assert_array_equal(normals[16], draws.normal(17))
    assert stats.kstest(normals.ravel(), "norm").pvalue > 1e-3
    columns = np.hstack([normals[::2].reshape(1500, -1), normals[1::2].reshape(1500, -1)])
    for moment in (columns, np.abs(columns)):
        correlations = np.corrcoef(moment.T)[np.triu_indices(480, 1)] * np.sqrt(1500)
        assert abs(correlations.std() - 1) < 0.02
        assert np.abs(correlations).max() < 5.5


@pytest.mark.parametrize(
    ("name", "faults", "fault"),
    [
        ("push-sum", {"bits": 16}, "bits"),
        ("push-sum", {"noise": 0.1}, "noise"),
        ("tree-average", {"noise": 0.1}, "noise"),
    ],
)
def test_an_algorithm_refuses_before_the_run(name, faults, fault):
    scenario = {"network": RING, "problem": {"kind": "average"}, "algorithms": [{"name": name}]}
    with pytest.raises(InputError, match=f"{name}: it cannot work with {fault}"):
        orchestrator.run(scenario | {"faults": faults})


def test_all_problems_are_named_at_once():
    faults = {
        "distance_loss": 0.2,
        "burst_length": 3,
        "duty_cycle": {"period": 2, "awake": 3},
        "nodes": [{"ids": ["77"], "sleep": 0.1}, {"ids": ["1"], "battery_j": 1}],
        "links": [{"from": "0", "to": "5", "loss": 0.1}],
        "events": [{"round": 3}],
    }
    with pytest.raises(InputError) as caught:
        task_of(RING, faults)
    for key in ("distance_loss", "burst_length", "duty_cycle.awake", "nodes[1].ids", "links[1]", "events[1]"):
        assert f"faults.{key}" in str(caught.value)
    assert "battery_j needs a [device]" in str(caught.value)
