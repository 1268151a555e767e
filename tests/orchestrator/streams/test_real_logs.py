"""Alerts and tracking on published logs, at the defaults."""

import pandas as pd
import pytest

import orchestrator
from benchmarks.streams import scenarios, telos_f1
from node_agent.data.feed import Feed
from node_agent.data.plan import StreamPlan


def test_the_stuck_stretch_of_a_mote_with_a_failing_battery_is_named_within_20_readings(shared):
    log = pd.read_csv(shared / "data/intel-lab/sensor1.csv").sort_values(["date", "time"]).temp.dropna()
    feed, values = Feed(StreamPlan(window=120), ["temp"]), log.tolist()[30_000:]
    alerts = [alert for at, value in enumerate(values) for alert in feed.advance(at) + feed.push(at, [value])]
    onset, stuck = values.index(122.153), [alert.time for alert in alerts if alert.kind == "stuck"]
    assert any(onset < time < onset + 20 for time in stuck)
    assert min(stuck) > onset - 20


@pytest.mark.slow
@pytest.mark.parametrize("column", ["light", "voltage"])
def test_a_coarse_sensors_rests_are_not_taken_for_stuck(shared, column):
    log = pd.read_csv(shared / "data/intel-lab/sensor1.csv").sort_values(["date", "time"])[column].dropna()
    feed = Feed(StreamPlan(window=120), [column])
    alerts = [alert for at, value in enumerate(log) for alert in feed.advance(at) + feed.push(at, [value])]
    assert "stuck" not in {alert.kind for alert in alerts}


@pytest.mark.slow
@pytest.mark.parametrize("model", ["mean", "three components"])
def test_introduced_events_are_found_and_ordinary_weather_is_not(shared, model):
    (telos,) = orchestrator.run(scenarios()[f"TelosB, {model}"])
    assert telos_f1(telos.tables["alerts"]) > 0.9
    assert "suspect" not in telos.tables["alerts"]["kind"]  # as when two motes' logs end
    assert telos.metrics["tracking_gap"] <= 0.05
    molene = orchestrator.run(scenarios()[f"Molene, {model}"] | {"record_every": 503})
    assert len(molene[0].tables["alerts"]["kind"]) < 0.01 * molene.rows_used


@pytest.mark.slow
@pytest.mark.parametrize(("model", "share"), [("mean", 1 / 4), ("three components", 1)])
def test_the_lab_is_followed_on_fewer_bytes_than_collecting(shared, model, share):
    (result,) = orchestrator.run(scenarios()[f"Intel Lab, {model}"])
    assert result.metrics["tracking_gap"] <= 0.05
    assert result.bytes <= share * result.collect_bytes
    assert result.metrics["disagreement"] < 1e-9
