"""The live view's server: what it tells a page, and whom it refuses."""

import socket
import threading

import numpy as np
import pytest
import requests

import orchestrator
from node_agent.errors import InputError
from orchestrator.core.observer import Listener
from orchestrator.watch import live_view
from orchestrator.watch.commands import FaultRequest
from orchestrator.watch.watcher import Watcher

OURS = {"X-Consensor": "1"}
RING = {
    "rounds": 30,
    "network": {"kind": "ring", "nodes": 6},
    "problem": {"kind": "linear"},
    "algorithms": [{"name": "atc-lms"}],
}


class Spy(Watcher):
    """Does `action` at each recorded round, in place of a page."""

    def __init__(self, action):
        super().__init__(patience_s=0)
        self._action = action
        self.set_speed("full")

    def update(self, snapshot, seen, score):
        super().update(snapshot, seen, score)
        self._action(self, snapshot)


@pytest.fixture(scope="module")
def web():
    with requests.Session() as session:
        session.trust_env = False  # no proxy
        yield session


@pytest.fixture(scope="module")
def url():
    with live_view("127.0.0.1:0") as view:
        yield view.url
        view.leave("")


def frames_of(scenario):
    seen = []
    orchestrator.run(scenario, listener=Spy(lambda spy, snapshot: seen.append((spy.state(0), snapshot))))
    return [(state.frames[0], snapshot) for state, snapshot in seen]


def test_the_nodes_shown_awake_are_those_that_sent():
    events = [{"round": 9, "crash": ["2"]}, {"round": 4, "sleep": ["0"], "rounds": 8}]
    frames = frames_of(RING | {"faults": {"sleep": 0.3, "events": events}})
    sent = np.diff([snapshot.meter.messages for _, snapshot in frames], axis=0) > 0
    states = np.array([list(frame.nodes) for frame, _ in frames[1:]])
    assert ((states == "w") == sent).all()
    assert (states[8:, 2] == "d").all()
    assert (states[3:11, 0] == "s").all()


def test_the_links_shown_dropping_are_those_that_lost_a_message():
    """Two nodes that hear each other combine the same two values, and so end the round alike."""
    frames = frames_of(RING | {"network": {"kind": "complete", "nodes": 2}, "faults": {"link_loss": 0.3}})
    alike = ["u" if np.allclose(*snapshot.estimates, rtol=0, atol=1e-12) else "l" for _, snapshot in frames]
    assert [frame.links for frame, _ in frames] == alike
    assert set(alike) == {"u", "l"}


def test_a_large_network_is_sampled_but_its_dead_and_cut_off_nodes_are_all_there():
    states = []
    scenario = RING | {"rounds": 1, "network": {"kind": "lattice", "nodes": 10_000}}
    scenario["faults"] = {"events": [{"round": 1, "crash": ["1", "100"]}]}
    orchestrator.run(scenario, listener=Spy(lambda spy, _: states.append(spy.state(0))))
    (frame,) = states[-1].frames
    assert len(frame.nodes) == len(states[-1].layout.ids) == 5000
    assert (frame.counts["awake"], frame.counts["dead"], frame.parts) == (9998, 2, 2)
    assert [mark[:2] for mark in frame.troubled] == [("cut-off", "0"), ("dead", "1"), ("dead", "100")]


def test_a_pause_outlasts_the_reloading_of_the_only_page(monkeypatch):
    monkeypatch.setattr("orchestrator.watch.audience.RELOAD_S", 60.0)
    view = Watcher(patience_s=0)
    view.state(0, "before")
    view.set_speed("paused")
    view.leave("before")
    running = threading.Thread(target=orchestrator.run, args=[RING], kwargs={"listener": view})
    running.start()
    running.join(1.0)
    was_held = running.is_alive()
    view.set_speed("full")
    running.join()
    assert was_held


def test_commands_do_what_the_same_events_in_a_scenario_do():
    commands = {
        5: FaultRequest(1, "cut", ["0", "1"]),
        8: FaultRequest(1, "sleep", ["3"], 4),
        15: FaultRequest(1, "heal"),
    }
    spy = Spy(lambda spy, snapshot: snapshot.round in commands and spy.submit(commands[snapshot.round]))
    events = [
        {"round": 6, "cut": [["0", "1"]]},
        {"round": 9, "sleep": ["3"], "rounds": 4},
        {"round": 16, "heal": True},
    ]
    watched, planned = (
        orchestrator.run(RING, listener=spy),
        orchestrator.run(RING | {"faults": {"events": events}}),
    )
    assert (
        watched[0].history["msd_db"]
        == planned[0].history["msd_db"]
        != orchestrator.run(RING)[0].history["msd_db"]
    )
    assert watched[0].details.events == [event | {"planned": False} for event in planned[0].details.events]


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        (FaultRequest(1, "cut", ["0", "4"]), "no link between 0 and 4"),
        (FaultRequest(1, "cut", ["0", "0"]), "no link between 0 and 0"),
        (FaultRequest(1, "cut", ["0"]), "two ends"),
        (FaultRequest(1, "cut", ["", ""]), "two ends"),
        (FaultRequest(1, "cut", ["5", "4"]), "already cut"),
        (FaultRequest(1, "sleep", ["99"]), "No node is called '99'"),
        (FaultRequest(1, "sleep", ["2"]), "Node 2 is dead"),
        (FaultRequest(1, "sleep", ["3"]), "Node 3 has not joined yet"),
        (FaultRequest(1, "sleep", ["0"], None), "how many rounds"),
        (FaultRequest(1, "sleep", ["0"], 0.5), "how many rounds"),
        (FaultRequest(7, "heal"), "no longer running"),
    ],
)
def test_a_bad_command_is_refused_with_its_cause(command, cause):
    events = [{"round": 1, "crash": ["2"]}, {"round": 1, "cut": [["4", "5"]]}]
    faults = {"events": events, "nodes": [{"ids": ["3"], "joins": 20}]}
    spy = Spy(lambda spy, snapshot: snapshot.round == 2 and spy.submit(command))
    with pytest.raises(InputError, match=cause):
        orchestrator.run(RING | {"faults": faults}, listener=spy)


def test_a_command_that_the_run_outlives_is_not_passed_off_as_done():
    spy = Spy(lambda spy, snapshot: snapshot.round == 30 and spy.submit(FaultRequest(1, "cut", ["0", "1"])))
    assert orchestrator.run(RING, listener=spy)[0].details.events == []
    assert spy.state(0).commands == ["Not done, since atc-lms ended first: link 0–1 cut"]


def test_a_command_given_twice_is_done_once():
    def twice(spy, snapshot):
        for command in (
            FaultRequest(1, "cut", ["0", "1"]),
            FaultRequest(1, "sleep", ["3"]),
            FaultRequest(1, "heal"),
        ):
            if snapshot.round == 5:
                spy.submit(command)
                with pytest.raises(InputError, match=r"already|nothing to heal"):
                    spy.submit(command)

    result = orchestrator.run(RING, listener=Spy(twice))[0]
    assert [event["kind"] for event in result.details.events] == ["cut", "sleep", "heal"]


def test_an_interrupted_run_says_so():
    def interrupt(spy, snapshot):
        raise KeyboardInterrupt

    orchestrator.run(RING, listener=(spy := Spy(interrupt)))
    spy.finish()
    assert spy.state(0).lead == "Interrupted in atc-lms."


def test_later_trials_take_no_commands_since_they_could_not_be_replayed():
    steerable = []
    spy = Spy(lambda spy, snapshot: snapshot.round == 5 and steerable.append(spy.state(0).steerable))
    orchestrator.run(RING | {"trials": 2}, listener=spy)
    assert steerable == [True, False]


def test_a_run_that_nobody_watches_is_not_slowed():
    watcher = Watcher(patience_s=0)
    watcher.set_speed("paused")
    watched = orchestrator.run(RING, listener=watcher)
    assert watcher.pace_s == 0
    assert watched[0].metrics == orchestrator.run(RING, listener=Listener())[0].metrics


@pytest.mark.parametrize(
    ("path", "headers", "status"),
    [
        ("state", OURS, 200),
        ("state", OURS | {"Host": "localhost:1234"}, 200),  # through a published port or a tunnel
        ("state", OURS | {"Host": "[::1]:1234"}, 200),
        ("state", {}, 403),
        ("state", OURS | {"Origin": "http://127.0.0.1:1"}, 403),
        ("state", OURS | {"Origin": "null"}, 403),
        ("state", OURS | {"Host": "rebound.test:80", "Origin": "http://rebound.test:80"}, 403),
        ("", {"Host": "127.0.0.1.rebound.test"}, 403),
        ("", {"Host": "0.0.0.0:80"}, 403),
    ],
)
def test_only_the_page_itself_is_answered(web, url, path, headers, status):
    reply = web.get(url + path, headers=headers, timeout=30)
    assert reply.status_code == status
    assert reply.headers["Content-Security-Policy"] == "frame-ancestors 'none'"
    assert "Access-Control-Allow-Origin" not in reply.headers


@pytest.mark.parametrize(
    ("body", "status"),
    [
        (b"\xff", 400),
        (b'{"stage": 1, "kind": "crash"}', 400),
        (b'{"stage": 1, "kind": "sleep", "rounds": "x"}', 400),
        (b'{"stage": 1, "kind": "heal"}', 409),
        (b" " * 70_000, 413),
    ],
    ids=range(5),
)
def test_bad_requests_are_refused(web, url, body, status):
    assert web.post(url + "command", body, headers=OURS, timeout=30).status_code == status


@pytest.mark.parametrize("address", ["8765", ":8765", "127.0.0.1", "127.0.0.1:http", "127.0.0.1:70000"])
def test_a_bad_address_is_named(address):
    with pytest.raises(InputError, match="expected HOST:PORT"), live_view(address):
        pass


def test_a_port_in_use_is_named():
    with socket.create_server(("127.0.0.1", 0)) as taken:
        address = f"127.0.0.1:{taken.getsockname()[1]}"
        with pytest.raises(InputError, match="cannot listen there"), live_view(address):
            pass
