"""A device's mixture is `current` only within the tolerance of where plain EM, written here, takes it.

That must always hold on the readings that the message covers. A later reading can make EM's answer jump
without any node seeing it, so on the windows of the moment it must hold nearly always.
"""

from collections import Counter

import numpy as np
import pandas as pd
import pytest
from scipy.special import softmax

from tests.node_agent.agent.rig import ROUND_S, MemoryFleet, scenario

TOLERANCE = 0.05
#: The rounds that news of a reading may take to cross the ring.
NEWS = 4


def gap(estimate, tables):
    """In the columns' standard deviations. Each node has weights of its own, which are fitted first."""
    rows, sizes = np.concatenate(tables), [len(table) for table in tables]
    centre, scale, starts = rows.mean(axis=0), rows.std(axis=0), np.cumsum(sizes) - sizes
    rows, weights = (rows - centre) / scale, np.ones((len(estimate["means"]), len(tables)))
    first = means, covariances = (
        (np.array(estimate["means"]) - centre) / scale,
        np.array(estimate["covariances"]) / np.outer(scale, scale),
    )
    for step in range(3000):
        offsets = rows - means[:, None]
        squares = (offsets @ np.linalg.inv(covariances) * offsets).sum(axis=2)
        logs = np.log(np.repeat(weights, sizes, axis=1) + 1e-6)
        shares = softmax(logs - (squares + np.linalg.slogdet(covariances)[1][:, None]) / 2, axis=0)
        weights, counts = np.add.reduceat(shares, starts, axis=1), shares.sum(axis=1)[:, None]
        if step >= 20:
            before, means = means, shares @ rows / counts
            offsets = rows - means[:, None]
            covariances = offsets.mT * shares[:, None] @ offsets / counts[..., None] + 1e-4 * np.eye(
                len(scale)
            )
            if step > 30 and np.abs(means - before).max() < 3e-5:
                break
    return max(np.abs(means - first[0]).max(), np.abs(covariances - first[1]).max())


def audit(folder, logs, window, rounds_apart, components):
    """`logs` is (node, reading, column). Returns each `current` message's gaps, and the rounds by status."""
    nodes, count, width = logs.shape
    problem = f'kind = "mixture", components = {components}, columns = {[f"c{at}" for at in range(width)]}'
    gap_s, gaps, statuses, windows = rounds_apart * ROUND_S, [], Counter(), []
    stream = f'stream = {{ window = "{(window - 0.1) * gap_s}s" }}'
    with MemoryFleet(folder, scenario(nodes, problem, stream)) as fleet:
        fleet.start()
        sensors = [loop.sensor for loop in fleet.loops.values()]
        for at in range(count):
            for sensor, log in zip(sensors, logs, strict=True):
                sensor.push(log[at].tolist(), fleet.clock.time() - max(window - at, 0) * gap_s)
            for _ in range(rounds_apart if at >= window else 0):
                since = len(fleet.broker.log)
                fleet.run(ROUND_S)
                windows = [*windows[-NEWS:], [sensor.feed.rows.copy() for sensor in sensors]]
                statuses[(fleet.retained("1") or {}).get("status")] += 1
                for said in fleet.estimates(since):
                    if (said["node"], said["status"]) == ("1", "current"):
                        told = [sensor.feed.told for sensor in sensors]
                        gaps.append([gap(said["estimate"], each) for each in (told, windows[0], windows[-1])])
    return np.reshape(gaps, (-1, 3)).T, statuses


@pytest.fixture
def weather(shared):
    """Hourly temperature, humidity and wind at the stations that measure all three."""
    files = sorted((shared / "data/molene/stations").iterdir())
    logs = [pd.read_csv(file, na_values="mq", usecols=["t", "u", "ff"]).dropna().to_numpy() for file in files]
    return np.array([log for log in logs if len(log) == 744])


@pytest.mark.parametrize(
    ("rounds_apart", "hours", "share"),
    [
        (20, 15, 0.5),
        pytest.param(4, 100, 0, marks=pytest.mark.slow),
        pytest.param(20, 150, 0.5, marks=pytest.mark.slow),
        pytest.param(80, 30, 0.9, marks=pytest.mark.slow),
    ],
)
def test_weather_on_which_ems_answer_jumps(tmp_path, weather, rounds_apart, hours, share):
    """Where readings come too fast to be followed, it need never say `current`."""
    (covered, *live), statuses = audit(tmp_path, weather[:4, : 168 + hours], 168, rounds_apart, 3)
    assert covered.max(initial=0) <= TOLERANCE
    assert (np.minimum(*live) > TOLERANCE).sum() <= 0.03 * len(covered)
    assert statuses["current"] >= share * rounds_apart * hours
