"""Bad sensors and changing data, from a kit's `push` to what every node publishes."""

import json

import numpy as np
import pytest

from tests.node_agent.agent.rig import MemoryFleet, scenario

NODES = "012"


def feed(fleet, seconds, draw):
    """Two readings a second at each node. Returns them."""
    rows = []
    for _ in range(2 * seconds):
        for node in NODES:
            rows.append(draw(node))
            fleet.push(node, rows[-1])
        fleet.run(0.5)
    return np.array(rows)


def settled(fleet, part):
    fleet.run(10)
    found = [fleet.retained(node) for node in NODES]
    assert {one["status"] for one in found} == {"current"}
    return np.array([one["estimate"][part] for one in found])


def alerts(fleet):
    return {(one["node"], one["kind"]) for one in (json.loads(said.payload) for said in fleet.said("alert"))}


def test_a_garbage_reading_and_a_stuck_sensor_stay_out_of_the_mean(tmp_path):
    random = np.random.default_rng(1)
    with MemoryFleet(tmp_path, scenario(3)) as fleet:
        fleet.start()
        rows = feed(fleet, 40, lambda _: [random.uniform(21, 23)])
        fleet.push("0", [4294967295])
        fleet.push("1", *[[122.153]] * 60)
        np.testing.assert_allclose(settled(fleet, "mean"), rows.mean())
        assert alerts(fleet) >= {("0", "invalid"), ("1", "stuck")}
        fleet.kill("1")
        fleet.start("1")
        fleet.run(10)
        np.testing.assert_allclose(settled(fleet, "mean"), rows.mean())


@pytest.mark.slow
def test_a_mixture_ignores_a_stuck_sensor_and_follows_a_drift(tmp_path):
    random = np.random.default_rng(2)
    problem = 'kind = "mixture", columns = ["t"], components = 3'
    with MemoryFleet(tmp_path, scenario(3, problem, 'stream = { window = "100s" }')) as fleet:
        fleet.start()
        feed(fleet, 100, lambda _: [random.normal(random.choice([0, 10, 20]))])
        fleet.push("1", *[[122.153]] * 60)
        np.testing.assert_allclose(np.sort(settled(fleet, "means")[..., 0]), [[0, 10, 20]] * 3, atol=0.4)
        feed(fleet, 200, lambda _: [random.normal(random.choice([30, 40, 50]))])
        np.testing.assert_allclose(np.sort(settled(fleet, "means")[..., 0]), [[30, 40, 50]] * 3, atol=0.4)


@pytest.mark.slow
@pytest.mark.parametrize(
    "more", ['stream = { window = "60s" }', 'algorithms = [{ name = "tree-ls", forgetting = 0.5 }]']
)
def test_a_regression_follows_a_slope_that_turns(tmp_path, more):
    random = np.random.default_rng(3)

    def line(slope):
        return lambda _: [x := random.normal(), slope * x + random.normal(0, 0.01)]

    with MemoryFleet(tmp_path, scenario(3, 'kind = "linear", columns = ["x"], target = "y"', more)) as fleet:
        fleet.start()
        feed(fleet, 100, line(2))
        np.testing.assert_allclose(settled(fleet, "coefficients"), 2, atol=0.03)
        feed(fleet, 100, line(-2))
        np.testing.assert_allclose(settled(fleet, "coefficients"), -2, atol=0.03)


@pytest.mark.slow
def test_a_fleet_follows_a_smooth_mixture_through_a_restart(tmp_path):
    """Two nodes are in one room, and the third in another, so the components are the rooms."""
    problem, random = 'kind = "mixture", columns = ["t"], components = 2', np.random.default_rng(4)
    with MemoryFleet(tmp_path, scenario(3, problem, 'stream = { window = "120s" }')) as fleet:
        fleet.start()
        log = []

        def draw(node):
            now = fleet.clock.time()
            log.append(
                (now, node == "2", 20 + 9 * (node == "2") + 2 * np.sin(now / 50) + random.normal(0, 0.01))
            )
            return [log[-1][2]]

        feed(fleet, 150, draw)
        fleet.kill("1")
        fleet.start("1")
        feed(fleet, 100, draw)
        settled(fleet, "means")
        times, rooms, values = np.transpose(log)
        current = [one for one in fleet.estimates() if one["status"] == "current"]
        assert len(current) > 60
        for one in current:
            inside = (times <= one["time"]) & (times > one["time"] - 120)
            means = [values[inside & (rooms == room)].mean() for room in (0, 1)]
            np.testing.assert_allclose(
                np.sort(np.ravel(one["estimate"]["means"])), means, atol=0.05 * values[inside].std()
            )
