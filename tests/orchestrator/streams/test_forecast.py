"""A mixture on smooth signals, which the root forecasts. The reference is plain EM, written here."""

import numpy as np
import pandas as pd
import pytest

import orchestrator
from orchestrator.conformance import assert_same_result
from tests.orchestrator.runners.rig import Rig, assert_same_tables

WINDOW, LEVELS = 100, [18.0, 18.6, 22.0, 22.5]


def scenario(folder, steps=260, nodes=4, **more):
    """Two rooms that warm and cool at different paces."""
    step, node = np.divmod(np.arange(steps * nodes), nodes)
    level = np.array(LEVELS)[node]
    noise = np.random.default_rng(0).normal(0, 0.01, len(step))
    frame = pd.DataFrame({"node": node, "step": step, "t": level + np.sin(step / (3 * level)) + noise})
    frame.to_csv(folder / "log.csv", index=False)
    table = {"data": str(folder / "log.csv"), "node_column": "node", "time_column": "step", "columns": ["t"]}
    problem = {"kind": "mixture", "components": 2, **table, **more.pop("problem", {})}
    stream = {"window": WINDOW, "round": 0.1}
    return frame, {
        "network": {"kind": "ring"},
        "problem": problem,
        "stream": stream,
        "record_every": 113,
        **more,
    }


def em_means(values):
    means, variances, weights = np.percentile(values, [10, 90]), np.ones(2), np.ones(2)
    for _ in range(30):
        shares = weights / variances**0.5 * np.exp(-0.5 * (values[:, None] - means) ** 2 / variances)
        shares /= shares.sum(axis=1, keepdims=True)
        weights = shares.sum(axis=0)
        means = values @ shares / weights
        variances = (shares * (values[:, None] - means) ** 2).sum(axis=0) / weights
    return means


def gaps(frame, result):
    timeline, found = pd.DataFrame(result.tables["timeline"]).query("clock > 20"), []
    for _, moment in timeline.iterrows():
        values = frame.t[(frame.step > moment.clock - WINDOW) & (frame.step <= moment.clock)].to_numpy()
        found.append(np.abs(moment[["t 1", "t 2"]] - em_means(values)).max() / values.std())
    return found


@pytest.mark.parametrize(
    ("name", "mixing"),
    [
        ("tree-em", "local"),
        *(
            pytest.param(*one, marks=pytest.mark.slow)
            for one in [("tree-em", "shared"), ("tree-vb", "local")]
        ),
    ],
)
def test_a_smooth_mixture_is_followed_for_few_messages_and_ends_exact(tmp_path, name, mixing):
    frame, table = scenario(tmp_path, problem={"mixing": mixing}, algorithms=[{"name": name}])
    (result,) = orchestrator.run(table)
    assert max(gaps(frame, result)) < 0.05
    assert result.metrics["reference_gap"] < 1e-6
    assert result.metrics["disagreement"] < 1e-9
    sent = np.diff(np.array(result.history["messages"])[[-12, -2]])[0]
    assert sent < 4 * 113 / 2  # half as many as there were readings in those rounds


@pytest.mark.slow
@pytest.mark.parametrize("node", "0123")
def test_the_course_is_taken_up_again_after_any_node_has_been_away(tmp_path, node):
    events = [{"round": 900, "crash": [node]}, {"round": 1500, "restart": [node]}]
    frame, table = scenario(tmp_path, 400, faults={"link_loss": 0.1, "events": events})
    (result,) = orchestrator.run(table)
    assert result.status == "converged"
    assert max(gaps(frame, result)[-15:]) < 0.05
    assert np.diff(np.array(result.history["messages"])[[-12, -2]])[0] < 200


@pytest.mark.slow
def test_a_mixture_over_mqtt_equals_the_simulator_through_a_kill_and_replays(tmp_path):
    _, table = scenario(tmp_path, 90, faults={"link_loss": 0.1})
    rig, (simulated,) = Rig(table, {500: lambda rig: rig.process("1").kill()}), orchestrator.run(table)
    (live,) = rig.run()
    assert_same_result(simulated, live)
    assert_same_tables(simulated, live)
    rig.assert_replays()


@pytest.mark.slow
def test_a_signal_that_turns_into_independent_draws_is_no_longer_forecast(tmp_path):
    frame, table = scenario(tmp_path, 170)
    late = frame.step > 110
    frame.loc[late, "t"] += np.random.default_rng(1).choice([0, 30], late.sum())
    frame.to_csv(tmp_path / "log.csv", index=False)
    (result,) = orchestrator.run(table | {"stream": {"window": WINDOW, "round": 0.01}, "record_every": 503})
    assert max(result.tables["timeline"]["gap"][-8:]) < 0.1
