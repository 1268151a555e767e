"""A fleet on real brokers with TLS, each kit copied to a folder of its own, and a reader who checks it.

The reader uses paho alone, and takes the right answers from the sensors' own logs.
"""

import json
import os
import shlex
import shutil
import signal
import sys
import time
import tomllib
from collections import Counter
from pathlib import Path

import numpy as np
import paho.mqtt.client as mqtt

from broker.local import free_port
from tests.orchestrator.deploy.conftest import BIN, MOSQUITTO, Fleet, _until

#: How long news may take to cross the fleet.
LATENCY_S = 3.0


class Reader:
    """Keeps every message that the viewer's login can read, on each of these ports."""

    def __init__(self, folder, ports):
        self.messages, self.latest, self._clients = [], {}, []
        password = json.loads((folder / "authority.json").read_text())["passwords"]["viewer"]
        for port in ports:
            client = mqtt.Client(mqtt.CallbackAPIVersion.VERSION2, userdata=port)
            client.tls_set(str(folder / "viewer/ca.crt"))
            client.username_pw_set("viewer", password)
            client.reconnect_delay_set(0.2, 0.2)
            client.on_connect = lambda client, *_: client.subscribe("#")
            client.on_message = self._keep
            client.connect_async("127.0.0.1", port)
            client.loop_start()
            self._clients.append(client)

    def _keep(self, client, port, message):
        *_, node, leaf = message.topic.split("/")
        is_json = message.payload and leaf != "availability"
        body = json.loads(message.payload) if is_json else message.payload.decode()
        self.messages.append((time.time(), port, node, leaf, body))
        self.latest[port, node, leaf] = body

    def close(self):
        for client in self._clients:
            client.disconnect()
            client.loop_stop()


class Site(Fleet):
    def __init__(self, home, nodes=8, window_s=3600):
        self.nodes, self.window_s, self.tolerance, self.standby = nodes, window_s, 0.05, free_port()
        sensor = shlex.join([sys.executable, "-SE", str(Path(__file__).with_name("sensor.py"))])
        options = "--sensor", f"{sensor} {{node}} {home / 'pause'}", f"--standby=127.0.0.1:{self.standby}"
        super().__init__(home, self.scenario(), *options)
        self.agents, self.brokers = {}, {}
        self.members = [str(node) for node in range(nodes)]
        self.eras = [(0.0, np.inf, tuple(self.members), self.tolerance)]  # from, until, and what held
        self.reader = Reader(self.folder, [self.ports[0], self.standby])
        self.callback(self.reader.close)
        self.callback(self.stop_agents)

    def scenario(self):
        return (
            f'network = {{ kind = "ring", nodes = {self.nodes} }}\n'
            'problem = { kind = "average", columns = ["t"] }\n'
            f'stream = {{ window = "{self.window_s}s", tolerance = {self.tolerance} }}\n'
        )

    def switch_on(self):
        for number in (1, 2):
            self.run_broker(number)
        for node in self.members:
            self.run_agent(node)

    def run_broker(self, number):
        machine = self.home / f"broker-{number}"
        if not machine.exists():
            shutil.copytree(self.folder / f"brokers/{number}", machine)
        before = self.log(machine.name).count(" running")
        self.brokers[number] = self.start(machine.name, [MOSQUITTO, "-c", "mosquitto.conf"], machine)
        _until(lambda: self.log(machine.name).count(" running") > before, "Mosquitto", 20)

    def run_agent(self, node):
        if not self.device(node).exists():
            shutil.copytree(self.kit(node), self.device(node))
        command = [BIN / "consensor-agent", "--config", "agent.toml"]
        self.agents[node] = self.start(f"agent-{node}", command, self.device(node))

    def device(self, node):
        return self.home / f"device-{node}"

    def stop_agents(self):
        for agent in self.agents.values():
            agent.terminate()
        for agent in self.agents.values():
            agent.wait(60)

    def kill(self, *processes):
        for process in processes:
            process.kill()
        for process in processes:
            process.wait()

    def kill_sensor(self, node):
        pid = self.device(node) / "sensor.pid"
        before = pid.read_text()
        os.kill(int(before), signal.SIGKILL)
        _until(lambda: pid.read_text() not in ("", before), "the sensor to be started again")

    def change(self, *arguments, members=None, tolerance=None):
        """While the command runs, the old fleet and the new one are both right."""
        began = time.time()
        self.members, self.tolerance = members or self.members, tolerance or self.tolerance
        (self.home / "scenario.toml").write_text(self.scenario())
        done = self.consensor("fleet", arguments[0], "fleet", *arguments[1:])
        assert done.returncode == 0, done.stdout + done.stderr
        self.eras[-1] = (self.eras[-1][0], time.time(), *self.eras[-1][2:])
        self.eras.append((began, np.inf, tuple(self.members), self.tolerance))
        return done

    def add(self, node, *neighbours):
        self.change("add", node, "--neighbours", ",".join(neighbours), members=[*self.members, node])
        self.run_agent(node)

    def remove(self, how, node):
        self.change(how, node, members=[one for one in self.members if one != node])
        return self.agents.pop(node).wait(60)

    def login(self, node):
        return tomllib.loads((self.device(node) / "credentials.toml").read_text())

    def readings(self, nodes):
        lines = [line for node in nodes for line in self._sensor_log(node).splitlines()]
        return np.array([line.split() for line in lines], float).reshape(-1, 2)

    def _sensor_log(self, node):
        path = self.device(node) / "sensor.log"
        return path.read_text().rpartition("\n")[0] if path.exists() else ""

    def gap(self, estimate, readings, times):
        """In standard deviations, to the nearest of the exact answers at these times."""
        gaps = [np.inf]
        for now in times:
            window = readings[(readings[:, 0] > now - self.window_s) & (readings[:, 0] <= now), 1]
            gaps += (
                [abs(estimate["estimate"]["mean"][0] - window.mean()) / window.std()]
                if len(window) > 1
                else []
            )
        return min(gaps)

    def recover(self, port=None, exact=False):
        """Wait until every member has newly said `current`, with the right value. Returns the seconds."""
        began, port = time.time(), port or self.ports[0]

        def right():
            found = [self.reader.latest.get((port, node, "estimate")) for node in self.members]
            readings = self.readings(self.members)
            return all(
                one
                and (one["status"], one["contributors"]) == ("current", len(self.members))
                and one["time"] > began
                and self.gap(one, readings, [time.time()]) <= (1e-9 if exact else self.tolerance)
                for one in found
            )

        _until(right, f"the fleet to be right in {self.home}", 180)
        return time.time() - began

    def recover_exactly(self, port=None):
        """First while readings come, then to the last digit once they pause."""
        self.recover(port)
        (self.home / "pause").touch()
        self.recover(port, exact=True)
        (self.home / "pause").unlink()

    def audit(self):
        """Every `current` message's gap, as a share of the tolerance; and the messages by status."""
        estimates = [
            (at, body) for at, _, _, leaf, body in self.reader.messages if leaf == "estimate" and body
        ]
        readings, shares = {era[2]: self.readings(era[2]) for era in self.eras}, []
        for at, estimate in estimates:
            if estimate["status"] == "current":
                assert estimate["contributors"] == estimate["expected"]
                times = np.linspace(at - LATENCY_S, at, 13)
                eras = [
                    era for era in self.eras if era[0] <= at <= era[1] and len(era[2]) == estimate["expected"]
                ]
                gaps = [self.gap(estimate, readings[era[2]], times) / era[3] for era in eras]
                shares.append((min(gaps, default=np.inf), at, estimate))
        return shares, Counter(body["status"] for _, body in estimates)


def resident_mb(process):
    return int(Path(f"/proc/{process.pid}/statm").read_text().split()[1]) * os.sysconf("SC_PAGESIZE") / 1e6
