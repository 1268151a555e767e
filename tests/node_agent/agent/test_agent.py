"""The agent as a device runs it: by itself, on its own data, on a broker that checks who it is."""

import json
import subprocess

import msgspec
import numpy as np
import pytest

from broker.local import find_mosquitto, free_port
from node_agent.agent.checkpoints import seal
from node_agent.transport import frames
from node_agent.transport.access import Access
from node_agent.transport.protocol import MAX_MESSAGE_BYTES, Assign, Heartbeat, Watch, pieces_of
from node_agent.transport.topics import Topics
from orchestrator import api
from orchestrator.conformance import assert_same_result
from orchestrator.core.experiment import Experiment
from orchestrator.core.observer import Listener
from orchestrator.deploy.assignments import assignment, stored_run
from orchestrator.deploy.launcher import Deployment, Launcher
from orchestrator.runners.base import Options
from orchestrator.runners.live.runner import LiveRunner
from orchestrator.scenario import loading
from tests.orchestrator.runners.rig import Rig, agent_command, bystander, needs_mosquitto, ring, until

TOPICS = Topics("default")
FREE = {"mode": "free", "round_s": 0.01}


def stored_job(task, nodes, rows=True):
    return seal(assignment(task, nodes, stored_run(task), rows))


def task_of(scenario):
    experiment = Experiment(loading.load(scenario), simulated=False)
    return experiment.first.task(experiment.scenario.entries[0])


def run_on_fleet(scenario, url):
    class Fleet(LiveRunner):
        def launch(self, stack):
            return Deployment(Access(url), "default", Launcher())

    runner = Fleet(Experiment(loading.load(scenario), simulated=False), Options())
    return api.run_experiment(runner, "fleet", Listener())[0]


def run_agent(*flags, **options):
    return subprocess.run(agent_command(*flags), capture_output=True, text=True, timeout=90, **options)


def hear_means(link, expected, heard=None):
    """Wait until both nodes publish this mean."""
    means = {}

    def agree():
        for topic, payload, _ in link.poll(0.05):
            if heard is not None:
                heard.append(payload)
            if topic.endswith("/estimate"):
                means[topic] = json.loads(payload)["estimate"]["mean"]
        return len(means) == 2 and np.allclose(list(means.values()), expected, rtol=1e-12)

    until(agree)


def test_devices_estimate_alone_on_their_own_data_and_can_be_watched_or_borrowed(broker, children, tmp_path):
    scenario = ring(
        "tree-average", network={"kind": "complete", "nodes": 2}, runtime=FREE, rounds=10**5, faults={}
    )
    first, second = np.array([[1.2345, 2.0], [3.0, 7.5]]), np.array([[9.8765, 1.5], [4.25, 6.0]])
    (tmp_path / "rows.csv").write_text("when;t;u\nmon;1,2345;2\ntue;3;7,5\nwed;;1\n")
    for node in (0, 1):
        (tmp_path / f"{node}.job").write_bytes(stored_job(task_of(scenario), np.array([node]), rows=False))
        (tmp_path / f"{node}.toml").write_text(
            f'broker = "{broker.url}"\nnodes = ["{node}"]\njob = "{node}.job"\nstate = "state{node}"\n'
            f'columns = ["t", "u"]\ndata = "{["rows.csv", "-"][node]}"\n'
        )
    filed = agent_command("--config", tmp_path / "0.toml")
    assert run_agent("--config", tmp_path / "0.toml", "--health").returncode == 1
    heard = []
    with (
        bystander(broker.url, "consensor/#") as link,
        subprocess.Popen(
            agent_command("--config", tmp_path / "1.toml"), stdin=subprocess.PIPE, stderr=subprocess.PIPE
        ) as fed,
    ):
        try:
            children.start("filed", filed)
            fed.stdin.write(b"t,u\n9.8765,1.5\n\xff\xfe\n4.25,6\n")
            fed.stdin.flush()
            hear_means(link, np.concatenate([first, second]).mean(0), heard)
            assert run_agent("--config", tmp_path / "0.toml", "--health").returncode == 0

            watched = run_on_fleet(scenario, broker.url)
            assert watched.status == "converged" and "already running" in watched.notes[0]
            assert watched.metrics == {"disagreement": 0}
            assert "2 agents used their own readings" in str(watched.notes)
            borrowed = run_on_fleet(scenario | {"runtime": {}}, broker.url)
            assert borrowed.estimate["mean"] == pytest.approx(watched.estimate["mean"], rel=1e-12)

            children.start("filed", filed)  # kill -9, and start again from the checkpoint
            fed.stdin.write(b"100,200\n")
            fed.stdin.flush()
            hear_means(link, np.concatenate([first, second, [[100, 200]]]).mean(0), heard)
            fed.terminate()
            assert fed.wait(60) == 0
            assert b"lines skipped: 1" in fed.stderr.read()
        finally:
            fed.kill()
    for reading in (first[0, 0], second[0, 0]):
        assert not any(reading.tobytes() in payload or str(reading).encode() in payload for payload in heard)


def test_bad_mail_is_counted_and_does_not_stop_an_agent(broker, children, tmp_path):
    """The test plays node 1, and sends nonsense. Node 0 must go on to settle on its own mean."""
    task = task_of(ring("tree-average", network={"kind": "complete", "nodes": 2}, runtime=FREE, faults={}))
    (tmp_path / "job").write_bytes(stored_job(task, np.array([0])))
    run, marker = stored_run(task), tmp_path / "imported"
    (tmp_path / "evil.py").write_text(f"open({str(marker)!r}, 'w')")

    def frame(round, values=b"", tags=(), run=run):
        return msgspec.msgpack.encode(
            frames.Frame(1, run, 1, round, [frames.FramedMessage(values, tags, -1, False)])
        )

    nonsense = {
        "malformed": frame(1, b"123"),
        "foreign": frame(1, run="another"),
        "non_finite": frame(1, np.array([np.nan]).tobytes()),
        "oversized": bytes(MAX_MESSAGE_BYTES + 1),
        "unfit": frame(5, tags=(0,)),
        "stale": frame(4),
    }
    orders = [b"\xc1", b""]
    for name in ("evil", str(tmp_path / "evil.py"), "os.system"):
        order: Assign = assignment(task, np.array([0]), name)
        order.job = msgspec.structs.replace(order.job, algorithm=name)
        orders += pieces_of(order)
    counts, estimates, refusals = {}, [], []

    def listen():
        for topic, payload, _ in link.poll(0.05):
            if topic.endswith("/report"):
                counts.update(msgspec.msgpack.decode(msgspec.msgpack.decode(payload)[4])["counts"])
            elif topic.endswith("/estimate"):
                estimates.append(json.loads(payload))
            elif (status := msgspec.json.decode(payload, type=Heartbeat)).state == "refused":
                refusals.append(status.problem)

    with bystander(broker.url, TOPICS.report("0"), TOPICS.status("0"), TOPICS.estimate("0")) as link:
        flags = "--broker", broker.url, "--node=0", "--job", tmp_path / "job", "--state", tmp_path
        children.start("agent", agent_command(*flags), {"PYTHONPATH": str(tmp_path)})
        until(lambda: link.publish(TOPICS.order("0"), *pieces_of(Watch())) or listen() or counts)
        for payload in nonsense.values():
            link.publish(TOPICS.frame("1"), payload)
        for payload in orders:
            link.publish(TOPICS.order("0"), payload)
        until(lambda: listen() or {f"ignored_{reason}" for reason in nonsense} <= counts.keys())
        estimates.clear()
        until(lambda: listen() or (refusals and estimates and estimates[-1]["settled"]))
    assert estimates[-1]["estimate"]["mean"] == task.data(0)["rows"][0].tolist()
    assert "has no algorithm" in refusals[0] and not marker.exists()


def test_a_frame_that_makes_a_lockstep_step_raise_costs_only_a_repeat(broker):
    scenario = ring("tree-average", faults={"link_loss": 0.2, "events": [{"round": 100, "heal": True}]})
    with bystander(broker.url, "consensor/+/node/0/frame") as link:

        def forge(rig):
            """Send frames of the next attempt before the true ones can be."""
            topic, payload, _ = until(lambda: link.poll(0.1))[0]
            run = msgspec.msgpack.decode(payload)[1]
            for round in (17, 18):
                link.publish(topic, msgspec.msgpack.encode([1, run, 3, round, [[b"", [], -1, False]]]))
            until(lambda: any(msgspec.msgpack.decode(raw)[2:4] == [3, 18] for _, raw, _ in link.poll(0.1)))

        live = Rig(scenario, {5: forge}, broker=broker.url).run()[0]
    assert_same_result(api.run(scenario)[0], live)
    assert live.transport["ignored_unfit"] and live.transport["repeated_batches"]


@needs_mosquitto
def test_a_wrong_password_and_missing_rights_are_named(children, tmp_path):
    folder, port = children.folder, free_port()
    folder.chmod(0o755)  # Mosquitto drops root before it reads these
    (folder / "acl").write_text(f"user eve\ntopic readwrite {TOPICS.agent('0')}/#\n")
    subprocess.run(["mosquitto_passwd", "-c", "-b", folder / "users", "eve", "right"], check=True)
    (folder / "users").chmod(0o644)
    (folder / "conf").write_text(
        f"listener {port} 127.0.0.1\npassword_file {folder}/users\nacl_file {folder}/acl\n"
    )
    children.start("broker", [find_mosquitto(), "-c", str(folder / "conf")])
    flags = (
        "--broker",
        f"127.0.0.1:{port}",
        "--node=0",
        "--state",
        tmp_path,
        "--credentials",
        tmp_path / "login",
    )
    for password, cause in (("wrong", "check the user name and password"), ("right", "node/0/echo")):
        (tmp_path / "login").write_text(f'username = "eve"\npassword = "{password}"\n')
        refused = run_agent(*flags)
        assert refused.returncode == 2 and cause in refused.stderr and "wrong" not in refused.stderr


@pytest.mark.parametrize(
    ("settings", "causes"),
    [
        ('data = "-"', ["--broker: missing", "--node: missing", "needs --columns"]),
        ("format = 2", ["agent.toml", "format"]),
        ('brokr = "x"', ["agent.toml", "brokr"]),
        ('broker = "127.0.0.1:1"\nnodes = ["0"]\nstate = "."\njob = "agent.toml"', ["not a stored job"]),
        ('broker = "127.0.0.1:1"\nnodes = ["0"]\nstate = "agent.toml/x"', ["cannot keep checkpoints"]),
        ('broker = "127.0.0.1:1"\nnodes = ["0"]\nca = "ca.pem"', ["only mqtts:// uses TLS"]),
    ],
)
def test_bad_settings_are_named(settings, causes, tmp_path):
    (tmp_path / "agent.toml").write_text(settings)
    refused = run_agent("--config", tmp_path / "agent.toml")
    assert refused.returncode == 2 and "Traceback" not in refused.stderr
    assert all(cause in refused.stderr for cause in causes), refused.stderr
