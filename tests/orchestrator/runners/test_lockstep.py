import json

import pytest

import orchestrator
from broker.local import free_port
from node_agent.errors import InputError
from node_agent.runtime.plan import Event
from orchestrator.conformance import assert_same_result
from tests.orchestrator.runners.rig import BROKERS, Rig, ring

PLUGIN = '''
"""Sends `size` zeros each round, and raises in round `fails_at`."""
import numpy as np
from node_agent.algorithm import Message, NodeAlgorithm, Report

class Shouter(NodeAlgorithm, frozen=True, kw_only=True):
    name, problem = "shouter", "average"
    size: int = 1
    fails_at: int = 0

    def init(self, local):
        return 0

    def emit(self, local, state, tick):
        if tick.round == self.fails_at:
            raise ZeroDivisionError("as asked")
        return state, [Message(np.zeros(self.size))]

    def absorb(self, local, state, inbox, tick):
        return state + sum(len(message.values) for message in inbox)

    def report(self, local, state):
        return Report(np.full(2, float(state)))
'''


def assert_as_simulated(scenario, live):
    for expected, found in zip(orchestrator.run(scenario), live, strict=True):
        assert_same_result(expected, found)
        assert expected.history["round"] == found.history["round"]


@pytest.mark.parametrize("kind", BROKERS)
def test_a_batch_a_tree_and_a_token_equal_the_simulator_over_three_trials(kind, monkeypatch):
    monkeypatch.setenv("CONSENSOR_LOCAL_BROKER", kind)
    scenario = ring(
        network={"kind": "geometric", "nodes": 7},
        faults={"link_loss": 0.2, "sleep": 0.1, "delay": 1, "duplicate": 0.1},
        algorithms=[{"name": name} for name in ("atc-lms", "tree-ls", "incremental-lms", "central-ls")],
        rounds=50,
        trials=3,
    )
    pids = set()
    rig = Rig(scenario, agents=2)
    rig.begin = lambda task: pids.add(rig.process("group-1").pid)
    live = rig.run()
    assert_as_simulated(scenario, live)
    assert len(pids) == 1 and live[0].transport["agents"] == 2
    assert live[0].transport[f"broker_{kind}"] and live[0].transport["published"] > 80
    assert not live[0].transport["ignored"] and not live[0].notes


@pytest.mark.parametrize(("algorithm", "delay"), [("atc-lms", 2), ("tree-average", 0)])
def test_planned_crashes_kill_the_process_and_still_equal_the_simulator(algorithm, delay):
    events = [
        {"round": 20, "crash": ["1"]},
        {"round": 30, "partition": ["0"]},
        {"round": 60, "heal": True},
        {"round": 90, "restart": ["1"]},
    ]
    scenario = ring(algorithm, faults={"link_loss": 0.2, "delay": delay, "events": events}, rounds=200)
    seen = {}
    look = {
        round: lambda rig, round=round: seen.update({round: (rig.process("1").pid, rig.process("1").poll())})
        for round in (5, 40, 90)
    }
    live = Rig(scenario, look).run()
    assert_as_simulated(scenario, live)
    assert seen[5] == (seen[40][0], None) and seen[40][1] == -9
    assert seen[90][0] != seen[5][0] and seen[90][1] is None
    assert live[0].transport["planned_kills"] == 1


def test_commands_take_effect_and_replay():
    cut = Event(0, "cut", [[0, 1]]), Event(0, "sleep", [[2]], 10)
    rig = Rig(ring(rounds=100), {3: lambda rig: rig.queued.extend(cut)}, agents=2)
    rig.pace_s = 0.001
    live = rig.run()[0]
    assert [event["kind"] for event in live.details.events if not event["planned"]] == ["cut", "sleep"]
    assert live.estimate != orchestrator.run(ring(rounds=100))[0].estimate
    rig.assert_replays()


def test_ids_that_look_like_topics_and_a_job_of_many_pieces(tmp_path):
    rows = [f"{id},{index % 7}" for id in ("a/#", "+ é") for index in range(40_000)]
    (tmp_path / "rows.csv").write_text("\n".join(["id,t", *rows]), encoding="utf-8")
    problem = {"kind": "average", "data": str(tmp_path / "rows.csv"), "node_column": "id", "columns": ["t"]}
    scenario = {"network": {"kind": "complete"}, "problem": problem}
    assert_as_simulated(scenario, Rig(scenario).run())


def test_a_plug_in_runs_and_its_failures_are_named(tmp_path):
    (tmp_path / "shouter.py").write_text(PLUGIN)
    entry = {"name": "shouter", "file": str(tmp_path / "shouter.py")}
    entries = [
        entry | {"label": "too large", "size": 240_000},
        entry | {"label": "raises", "fails_at": 3},
        entry | {"label": "largest", "size": 237_000},
    ]
    live = Rig(ring("tree-average", algorithms=entries, rounds=4, faults={}), agents=2).run()
    assert [one.status for one in live] == ["failed", "failed", "budget"]
    assert "the limits are 4096 and 1,900,000" in str(live["too large"].notes)
    assert "failed in round 3: ZeroDivisionError" in str(live["raises"].notes)
    assert live["largest"].estimate["mean"][0] == 4 * 2 * 237_000


@pytest.mark.slow
def test_under_a_limit_of_128_kb_a_large_job_runs_and_a_large_frame_is_named(mosquitto, tmp_path):
    (tmp_path / "shouter.py").write_text(PLUGIN)
    entries = [
        {"name": "tree-average"},
        {"name": "shouter", "file": str(tmp_path / "shouter.py"), "size": 20_000},
    ]
    (tmp_path / "rows.csv").write_text("id,t,u\n" + "a,1,2\nb,3,4\n" * 20_000)
    problem = {
        "kind": "average",
        "data": str(tmp_path / "rows.csv"),
        "node_column": "id",
        "columns": ["t", "u"],
    }
    scenario = {"network": {"kind": "complete"}, "problem": problem, "algorithms": entries}
    live = Rig(scenario, agents=2, broker=f"127.0.0.1:{mosquitto('max_packet_size 131072')}").run()
    assert [one.status for one in live] == ["converged", "failed"]
    assert "raise its limit on a packet's size" in str(live[1].notes)


def test_a_diverging_run_ends_as_in_the_simulator():
    scenario = ring(
        algorithms=[{"name": "atc-lms", "step_size": 1.9}], problem={"kind": "linear", "dimension": 20}
    )
    live = Rig(scenario, agents=2).run()
    assert live[0].status == "diverged"
    assert_as_simulated(scenario, live)


@pytest.mark.parametrize(
    ("url", "cause"),
    [
        ("mqtt://127.0.0.1:{port}", "cannot connect: Connection refused"),
        ("http://127.0.0.1:{port}", "expected mqtt://"),
        ("mqtt://127.0.0.1:99999", "expected mqtt://"),
        ("mqtt://me:hunter2@127.0.0.1:{port}", "CONSENSOR_PASSWORD"),
    ],
)
def test_a_bad_broker_is_a_short_message(url, cause):
    with pytest.raises(InputError, match=cause) as caught:
        orchestrator.run(ring(), "mqtt", broker=url.format(port=free_port()))
    assert "hunter2" not in str(caught.value) and len(str(caught.value)) < 200


def test_the_replay_command_agrees_and_notices_a_changed_result(broker, consensor, tmp_path):
    orchestrator.run(ring(rounds=30), "mqtt", broker=broker.url, agents=2, out=tmp_path / "out")
    same = consensor("replay", "out")
    assert same.returncode == 0 and "the same over 30 rounds" in same.stdout, same.stderr
    estimates = json.loads((tmp_path / "out/estimates.json").read_text())
    estimates["atc-lms"]["2"]["coefficients"][0] += 1e-7
    (tmp_path / "out/estimates.json").write_text(json.dumps(estimates))
    changed = consensor("replay", "out")
    assert changed.returncode == 1 and "DIFFERS" in changed.stdout


@pytest.mark.slow
def test_diffusion_em_on_the_molene_stations(shared):
    files = str(shared / "data/molene/stations/*")
    table = {"data": files, "node_column": "numer_sta", "columns": ["t", "u", "ff"], "missing": ["mq"]}
    scenario = {
        "problem": {"kind": "mixture", "components": 3, "mixing": "shared", **table},
        "faults": {"link_loss": 0.2, "sleep": 0.2},
        "algorithms": [{"name": "diffusion-em"}],
    }
    live = Rig(scenario).run()
    assert (live.nodes, live.rows_used) == (55, 27_041) and live[0].metrics["log_likelihood"] > -8.27
    assert_as_simulated(scenario, live)
