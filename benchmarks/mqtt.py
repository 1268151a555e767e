"""Live runs on Mosquitto: an agent's footprint, lockstep beside a bare paho loop, and 1000 nodes.

The bare loop is paho at its fastest: QoS 0, no Nagle, one selector and no threads. It has a client for each
node of the same graph, sends frames of the same size and does no arithmetic. Process figures come from /proc.
With 16 nodes Consensor runs 16 processes, so that row shows what a process for each node costs.
"""

import os
import selectors
import socket
import time
from pathlib import Path
from typing import Any

import numpy as np
from paho.mqtt.client import Client
from paho.mqtt.enums import CallbackAPIVersion

import orchestrator
from broker.local import LocalBroker
from node_agent.algorithm import Message
from node_agent.processes import Children
from node_agent.transport import frames
from orchestrator import api
from orchestrator.conformance import assert_same_result
from orchestrator.core.experiment import Experiment
from orchestrator.core.observer import Listener
from orchestrator.core.results import AlgorithmResult
from orchestrator.runners.base import Options
from orchestrator.runners.mqtt import MqttRunner
from orchestrator.scenario import loading

DIMENSION = 10
FOOTPRINTS = {
    "atc-lms": {"network": {"nodes": 4}, "problem": {"kind": "linear", "dimension": DIMENSION}},
    "tree-em": {
        "network": {"nodes": 4},
        "problem": {
            "kind": "mixture",
            "components": 2,
            "means": [[5.0], [10.0]],
            "covariances": [[[1.0]], [[4.0]]],
        },
    },
    "tree-wls": {"problem": {"kind": "grid", "case": "ieee118", "areas": 4}},
}


def cpu_s(pid: int) -> float:
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def peak_mb(pid: int) -> float:
    return int(Path(f"/proc/{pid}/status").read_text().partition("VmHWM:")[2].split()[0]) / 1024


class Gauge(Listener):
    """Reads the agents' processes when they are ready, at round 0, and again when the run ends."""

    def __init__(self, scenario: dict[str, Any], broker: str) -> None:
        self._runner = MqttRunner(Experiment(loading.load(scenario), simulated=False), Options(broker))
        self.result: AlgorithmResult = api.run_experiment(self._runner, "mqtt", self)[0]

    def update(self, snapshot: Any, seen: Any, score: Any) -> None:
        agents = [process.pid for process in self._runner.processes.children.processes.values()]
        spent = [cpu_s(pid) for pid in agents]
        now = time.perf_counter(), sum(spent) + time.process_time()
        if snapshot.round == 0:
            self.ready_cpu_s, self._began = max(spent), now
        self.wall_s, self.cpu_s = now[0] - self._began[0], now[1] - self._began[1]
        self.peak_mb = max(map(peak_mb, agents))


def stream(nodes: int, rounds: int) -> dict[str, Any]:
    return {
        "network": {"kind": "geometric", "nodes": nodes},
        "problem": {"kind": "linear", "dimension": DIMENSION},
        "faults": {"link_loss": 0.2},
        "algorithms": [{"name": "atc-lms"}],
        "rounds": rounds,
    }


def bare_paho(scenario: dict[str, Any], port: int, rounds: int) -> tuple[float, float]:
    """Wall and CPU seconds a round."""
    network = Experiment(loading.load(scenario)).first.network
    payload = frames.pack("0" * 16, 1, 1000, [Message(np.ones(DIMENSION))])
    selector, clients, events = selectors.DefaultSelector(), [], []
    for node in range(network.size):
        client = Client(CallbackAPIVersion.VERSION2)
        client.on_message = client.on_subscribe = lambda *event: events.append(None)
        client.connect("127.0.0.1", port)
        opened: Any = client.socket()
        opened.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        client.subscribe([(f"bare/{sender}", 0) for sender in network.senders[network.receivers == node]])
        selector.register(opened, selectors.EVENT_READ, client)
        clients.append(client)

    def await_events(count: int) -> None:
        while len(events) < count:
            if not (ready := selector.select(30)):
                raise TimeoutError("the broker lost a message")
            for key, _ in ready:
                key.data.loop_read()
        events.clear()

    await_events(network.size)
    began = time.perf_counter(), time.process_time()
    for _ in range(rounds):
        for node, client in enumerate(clients):
            client.publish(f"bare/{node}", payload)
        await_events(len(network.senders))
    spent = (time.perf_counter() - began[0]) / rounds, (time.process_time() - began[1]) / rounds
    for client in clients:
        client.disconnect()
    return spent


def footprints(broker: LocalBroker) -> None:
    print("| One-node agent | CPU until ready (s) | Peak memory (MiB) |\n|---|---|---|")
    for name, scenario in FOOTPRINTS.items():
        gauge = Gauge(scenario | {"algorithms": [{"name": name}], "rounds": 200}, broker.url)
        print(f"| {name} | {gauge.ready_cpu_s:.2f} | {gauge.peak_mb:.0f} |")


def lockstep(broker: LocalBroker) -> None:
    print("| atc-lms nodes | Agents | Rounds/s | Bare paho | Ratio | Ratio by CPU, without the broker |")
    print("|---|---|---|---|---|---|")
    for nodes, rounds, bare_rounds in ((16, 400, 400), (100, 3000, 200), (1000, 1000, 0)):
        scenario = stream(nodes, rounds)
        gauge = Gauge(scenario, broker.url)
        assert_same_result(orchestrator.run(scenario)[0], gauge.result)
        cells = [
            str(nodes),
            str(gauge.result.transport["agents"]),
            f"{rounds / gauge.wall_s:.0f}",
            "–",
            "–",
            "–",
        ]
        if bare_rounds:
            wall_s, spent_s = bare_paho(scenario, broker.port, bare_rounds)
            ratios = wall_s * rounds / gauge.wall_s, spent_s * rounds / gauge.cpu_s
            cells[3:] = [f"{1 / wall_s:.0f}", *(f"{ratio:.1f}×" for ratio in ratios)]
        print(f"| {' | '.join(cells)} |")


def main() -> None:
    with Children() as children:
        broker = LocalBroker(children, "mosquitto")
        footprints(broker)
        print()
        lockstep(broker)


if __name__ == "__main__":
    main()
