"""Whole networks on replayed streams. References are pandas and NumPy on the file that the run read."""

import numpy as np
import pandas as pd
import pytest

import orchestrator
from node_agent.errors import InputError
from node_agent.runtime.host import Host
from orchestrator.conformance import assert_same_result
from orchestrator.core.experiment import Experiment
from orchestrator.report import verdict
from orchestrator.scenario import loading
from tests.orchestrator.runners.rig import Rig

NODES, START = list("abcd"), pd.Timestamp("2024-03-01")


def readings(minutes=150, seed=0):
    """A row a minute from each node, each at its own second. `y` is `slope · x + 5`."""
    random = np.random.default_rng(seed)
    minute, node = np.divmod(np.arange(minutes * len(NODES)), len(NODES))
    x = random.normal(3, 1, len(node))
    return pd.DataFrame(
        {
            "node": np.array(NODES)[node],
            "when": START + pd.to_timedelta(60 * minute + 7 * node, "s"),
            "x": x,
            "y": (2 - minute / 100) * x + 5 + random.normal(0, 0.3, len(node)),
            "t": 20 + 3 * np.sin(minute / 30) + node / 2 + random.normal(0, 0.05, len(node)),
        }
    )


def scenario(folder, frame, kind="average", stream=None, **problem):
    frame.sample(frac=1, random_state=0).to_csv(folder / "log.csv", index=False)
    table = {"data": str(folder / "log.csv"), "node_column": "node", "time_column": "when", "columns": ["t"]}
    return {
        "network": {"kind": "ring"},
        "problem": {"kind": kind, **table, **problem},
        "stream": {"window": "40min"} | (stream or {}),
        "record_every": 53,
    }


def window(frame, clock=None):
    now = frame.when.max() if clock is None else pd.Timestamp(clock, unit="s")
    return frame[(frame.when > now - pd.Timedelta("40min")) & (frame.when <= now)]


def generated(kind="average", stream=None, **more):
    stream = {"window": 40, "readings": 120} | (stream or {})
    problem = {"kind": kind, **more.pop("problem", {})}
    return {
        "network": {"kind": "ring", "nodes": 4},
        "problem": problem,
        "stream": stream,
        "record_every": 103,
        **more,
    }


def test_a_shuffled_log_is_followed_within_the_tolerance_and_ends_exact(tmp_path):
    frame = readings()
    (tmp_path / "links.csv").write_text("from,to\nrelay,a\nrelay,b\nrelay,c\nc,d\n")
    network = {"kind": "edges", "file": str(tmp_path / "links.csv")}
    (result,) = orchestrator.run(scenario(tmp_path, frame) | {"network": network})
    timeline = pd.DataFrame(result.tables["timeline"])
    windows = [window(frame, clock).t for clock in timeline.clock]
    np.testing.assert_allclose(timeline["exact t"], [one.mean() for one in windows], rtol=1e-12)
    gaps = np.abs(timeline.t - timeline["exact t"]) / [one.std(ddof=0) for one in windows]
    assert np.percentile(gaps, 95) <= 0.05
    assert result.metrics["tracking_gap"] <= 0.05
    assert result.status == "converged"
    for estimate in result.node_estimates.values():
        assert estimate["mean"] == pytest.approx([window(frame).t.mean()], rel=1e-12)
    assert timeline.time.iloc[-1] == str(frame.when.max())


@pytest.mark.parametrize("instead", [None, -9999], ids=["silence", "garbage"])
def test_no_trend_carries_the_estimate_away_while_nothing_is_learnt(tmp_path, instead):
    frame = readings(400)
    paused = frame.when.between(START + pd.Timedelta("100min"), START + pd.Timedelta("380min"))
    frame = frame.assign(t=frame.t.mask(paused, instead)).dropna()
    run = orchestrator.run(scenario(tmp_path, frame, stream={"window": "1d"}))
    timeline, before = pd.DataFrame(run[0].tables["timeline"]), frame.t[:400]
    during = timeline.t[(timeline.clock - START.timestamp()).between(100 * 60, 380 * 60)]
    assert len(during) > 50
    assert (during - before.mean()).abs().max() < 0.1 * before.std()
    assert ("Screening left out 70%" in str(verdict.banner(run))) == bool(instead)


def test_readings_in_bursts_get_rounds_by_the_gap_between_bursts(tmp_path):
    frame = readings(60)
    frame = pd.concat([frame.assign(when=frame.when + pd.Timedelta(late, "ms")) for late in (0, 1, 2)])
    (result,) = orchestrator.run(scenario(tmp_path, frame))
    assert result.rounds < 20_000
    assert result.estimate["mean"] == pytest.approx([window(frame).t.mean()], rel=1e-12)


def test_a_node_that_is_cut_off_with_an_empty_window_fails_nothing(tmp_path):
    frame = readings(90)
    frame = frame[(frame.node != "a") | (frame.index < 80)]
    events = [{"round": 600, "partition": ["a"]}]
    (result,) = orchestrator.run(scenario(tmp_path, frame) | {"faults": {"events": events}})
    assert not result.failures
    assert "Live nodes with no reading of the last window in reach: 1." in result.notes
    assert result.estimate["mean"] == pytest.approx([window(frame).t.mean()], rel=1e-12)


def test_a_code_that_a_sensor_has_always_read_is_told_by_the_other_nodes(tmp_path):
    frame = readings(60)
    (result,) = orchestrator.run(scenario(tmp_path, frame.assign(t=frame.t.mask(frame.node == "b", 85))))
    assert result.estimate["mean"] == pytest.approx([window(frame).query("node != 'b'").t.mean()], rel=1e-12)


def test_garbage_in_a_log_raises_alerts_at_its_own_times_and_is_never_averaged(tmp_path):
    frame, bad = readings(), [2, 500, 541, 582, 590]
    frame.loc[bad, "t"] = [4294967295, 1e308, 1e308, 65535, 60]
    (result,) = orchestrator.run(scenario(tmp_path, frame))
    alerts = result.tables["alerts"]
    assert list(zip(alerts["node"], alerts["time"], strict=True)) == [
        (frame.node[row], str(frame.when[row])) for row in bad
    ]
    assert alerts["kind"] == [*["invalid"] * 4, "anomaly"]
    assert result.estimate["mean"] == pytest.approx([window(frame.drop(bad)).t.mean()], rel=1e-12)
    assert max(result.tables["timeline"]["t"]) < 25


@pytest.mark.parametrize("forgetting", [None, 0.5])
def test_a_regression_ends_on_the_last_windows_least_squares(tmp_path, forgetting):
    frame = readings(80)
    table = scenario(tmp_path, frame, "linear", {"screen": False}, columns=["x"], target="y", intercept=True)
    (result,) = orchestrator.run(table | {"algorithms": [{"name": "tree-ls", "forgetting": forgetting}]})
    last = window(frame)
    weights = (forgetting or 1) ** last.groupby("node").cumcount(ascending=False)
    slope, constant = np.polyfit(last.x, last.y, 1, w=np.sqrt(weights))
    assert result.estimate == {"coefficients": [pytest.approx(slope)], "intercept": pytest.approx(constant)}
    assert result.metrics["reference_gap"] < 1e-9
    assert forgetting or result.metrics["tracking_gap"] <= 0.05


def test_alerts_are_kept_after_garbage_has_emptied_every_window(tmp_path):
    frame = readings(40)
    frame.loc[100:, "t"] = -9999
    (result,) = orchestrator.run(scenario(tmp_path, frame, stream={"window": "5min"}))
    assert result.tables["alerts"]["kind"] == ["invalid"] * 60
    assert result.status == "unobservable"


def test_forgetting_follows_a_slope_that_turns_in_a_fixed_table(tmp_path):
    frame = readings(60)
    frame["y"] = np.where(frame.index < 120, 2, -2) * frame.x
    table = scenario(tmp_path, frame, "linear", columns=["x"], target="y")
    del table["stream"]
    algorithms = [{"name": name, "forgetting": 0.5} for name in ("tree-ls", "central-ls")]
    for result in orchestrator.run(table | {"algorithms": algorithms}):
        assert result.estimate["coefficients"] == pytest.approx([-2], abs=1e-6)
        assert result.metrics["reference_gap"] < 1e-9


def test_a_mixture_finds_its_components_again_after_they_have_all_moved():
    stream = {"readings": 110, "jumps": [{"at": 55, "by": 30}], "tolerance": 0.3}
    (result,) = orchestrator.run(
        generated("mixture", stream, problem={"means": [0, 10, 20]}, record_every=503)
    )
    assert sorted(np.ravel(result.estimate["means"])) == pytest.approx([30, 40, 50], abs=0.5)
    assert result.metrics["reference_gap"] < 1e-6
    assert result.tables["timeline"]["rows"][-1] == 160


def test_a_change_that_most_nodes_share_is_accepted_after_a_few_alerts():
    (result,) = orchestrator.run(
        generated(stream={"window": 400, "readings": 300, "jumps": [{"at": 250, "by": 50}]})
    )
    assert 4 <= len(result.tables["alerts"]["kind"]) <= 4 * 8
    assert result.tables["timeline"]["rows"][-1] == 1200


def test_a_network_is_nearly_silent_while_nothing_changes():
    short, long = (
        orchestrator.run(generated(stream={"window": 1000, "readings": count, "round": 0.5}))[0]
        for count in (1000, 3000)
    )
    assert long.bytes - short.bytes < (long.collect_bytes - short.collect_bytes) / 8


def test_the_survivors_of_a_crash_follow_their_own_windows_under_loss(tmp_path):
    frame = readings(100)
    faults = {"link_loss": 0.2, "sleep": 0.1, "events": [{"round": 1500, "crash": ["b"]}]}
    (result,) = orchestrator.run(scenario(tmp_path, frame) | {"faults": faults})
    assert result.status == "converged"
    assert result.estimate["mean"] == pytest.approx([window(frame).query("node != 'b'").t.mean()], rel=1e-12)


def test_push_sum_follows_the_same_stream(tmp_path):
    frame = readings(50)
    (result,) = orchestrator.run(scenario(tmp_path, frame) | {"algorithms": [{"name": "push-sum"}]})
    assert result.status == "converged"
    assert result.estimate["mean"] == pytest.approx([window(frame).t.mean()], rel=1e-9)


@pytest.mark.parametrize(
    ("kind", "name"),
    [("average", "tree-average"), ("average", "push-sum"), ("linear", "tree-ls"), ("mixture", "tree-em")],
)
def test_a_host_that_is_saved_and_restored_goes_on_as_if_it_had_not_been(kind, name):
    faults = {"nodes": [{"ids": [1], "bias": 99, "onset": 20}]}
    table = generated(
        kind, {"readings": 36, "round": 0.25, "tolerance": 0.3}, faults=faults, algorithms=[{"name": name}]
    )
    experiment = Experiment(loading.load(table))
    task = experiment.first.task(experiment.scenario.entries[0])

    def host():
        return Host(task.job, task.algorithm, np.arange(4), [task.data(node) for node in range(4)])

    steady, restored = host(), host()
    for round in range(1, 170):
        for one in (steady, restored):
            one.emit(round)
            one.absorb()
        if round % 9 == 0:
            state, restored = restored.save(), host()
            restored.restore(state)
    one, two = steady.snapshot(), restored.snapshot()
    np.testing.assert_array_equal(one.estimates, two.estimates)
    np.testing.assert_array_equal(one.meter.bytes, two.meter.bytes)
    assert one.logs == two.logs
    assert one.logs[1].alerts


@pytest.mark.slow
def test_a_stream_over_mqtt_equals_the_simulator_and_replays():
    faults = {"link_loss": 0.1, "nodes": [{"ids": [1], "stuck": 70, "onset": 25}]}
    table = generated(stream={"readings": 50, "round": 0.2, "drift": 0.05}, faults=faults, record_every=7)
    rig, (simulated,) = Rig(table, agents=2), orchestrator.run(table)
    assert_same_result(simulated, rig.run()[0])
    assert rig.result[0].tables == simulated.tables
    assert "stuck" in simulated.tables["alerts"]["kind"]
    rig.assert_replays()


@pytest.mark.parametrize(
    ("table", "message"),
    [
        (generated(stream={"window": "1 fortnight"}), "stream.window: '1 fortnight' is no length of time"),
        (generated(stream={"window": "0s"}), "must be longer than 0"),
        (generated(stream={"round": 1e-9}), "stream.round: .* the limit is 50,000,000"),
        (generated(stream={"readings": 10**9}), "stream.readings: .* the limit"),
        (generated(stream={"jumps": [{"at": 500, "by": 1}]}), r"stream.jumps\[1\].at"),
        (generated("linear", algorithms=[{"name": "central-ls"}]), "central-ls: it cannot follow a stream"),
        (generated("mixture", algorithms=[{"name": "diffusion-em"}]), "cannot follow a stream, since"),
        ({"problem": {"kind": "grid", "case": "ieee14"}, "stream": {}}, "a grid problem has no window"),
    ],
)
def test_bad_streams(table, message):
    with pytest.raises(InputError, match=message):
        Experiment(loading.load(table))


def test_a_window_must_be_in_the_times_own_terms(tmp_path):
    frame = readings(5)
    with pytest.raises(
        InputError, match=r'stream.window: the readings have dates, so give a unit, such as "24h"'
    ):
        orchestrator.run(scenario(tmp_path, frame, stream={"window": 24}))
    with pytest.raises(
        InputError, match=r"stream.window: '40min' is a length of time, but .* only a counter"
    ):
        orchestrator.run(scenario(tmp_path, frame.assign(when=frame.index)))
