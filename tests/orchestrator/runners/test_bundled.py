"""Whatever a bundled scenario uses gives the simulator's result on live agents, and replays."""

import tomllib
from pathlib import Path

import pytest

import orchestrator
from orchestrator.conformance import assert_same_result
from orchestrator.scenario import loading
from tests.orchestrator.runners.rig import Rig, assert_same_tables

BUNDLED = sorted(Path(loading.__file__).with_name("bundled").glob("*.toml"))
MOST_ROUNDS = 400


@pytest.mark.slow
@pytest.mark.parametrize("path", BUNDLED, ids=lambda path: path.stem)
def test_on_two_agents(path):
    scenario = tomllib.loads(path.read_text(encoding="utf-8")) | {"trials": 1}
    if "stream" not in scenario:
        for table in (scenario, *scenario.get("algorithms", [])):
            if table.get("rounds", 0) > MOST_ROUNDS:
                table["rounds"] = MOST_ROUNDS
    rig = Rig(scenario, agents=2)
    for simulated, live in zip(orchestrator.run(scenario), rig.run(), strict=True):
        assert_same_result(simulated, live)
        assert_same_tables(simulated, live)
    rig.assert_replays()
