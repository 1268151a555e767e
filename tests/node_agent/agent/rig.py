"""A provisioned fleet whose agents meet on a broker in memory, by a clock that the test turns."""

import json
import shutil
from contextlib import ExitStack

from node_agent.agent.config import load_config
from node_agent.agent.loop import Loop
from node_agent.transport.memory import MemoryBroker
from node_agent.transport.protocol import Install, pieces_of
from node_agent.transport.topics import Topics
from orchestrator.deploy import fleet_folder
from orchestrator.deploy.planning import ProvisionRequest, manifest_in, plan_edit, plan_scenario
from orchestrator.deploy.provisioning import write_fleet

ROUND_S = 0.25


def scenario(nodes=3, problem='kind = "average", columns = ["t"]', more=""):
    return (
        f'network = {{ kind = "ring", nodes = {nodes} }}\nproblem = {{ {problem} }}\n'
        f"runtime = {{ round_s = {ROUND_S} }}\n{more}"
    )


class Clock:
    now = 1000.0

    def monotonic(self):
        return self.now

    def time(self):
        return self.now + 1.8e9


class MemoryFleet(ExitStack):
    def __init__(self, home, text, **options):
        super().__init__()
        self.home, self.folder, self.topics = home, home / "fleet", Topics("site")
        self.broker, self.clock = MemoryBroker(), Clock()
        self.loops, self.transports = {}, {}
        self.callback(lambda: [self.stop(node) for node in list(self.loops)])
        self.provision(text, **{"data": "-", **options})

    def provision(self, text, **options):
        (self.home / "site.toml").write_text(text)
        earlier = manifest_in(self.folder) if self.folder.exists() else None
        plan = plan_scenario(ProvisionRequest(str(self.home / "site.toml"), options=options), earlier)
        write_fleet(plan, self.folder, earlier)
        self.manifest = plan.manifest

    def edit(self, edit):
        earlier = self.manifest
        plan = plan_edit(self.folder, earlier, edit)
        write_fleet(plan, self.folder, earlier)
        self.manifest = plan.manifest

    def kit(self, node):
        return self.folder / fleet_folder.kit_of(node)

    def start(self, *nodes, pushed=True, **flags):
        """A device keeps the kit that it first had, whatever becomes of the fleet's folder."""
        for node in nodes or self.manifest.links:
            device, own = self.home / f"device-{node}", self.transports.setdefault(node, [])
            if not device.exists():
                shutil.copytree(self.kit(node), device)
            config = load_config(device / "agent.toml", flags)
            config.data = config.data if config.reads_file else ""

            def connect(will, own=own):
                own.append(self.broker.connect(will))
                return own[-1]

            self.loops[node] = Loop(config, pushed=pushed, connect=connect, clock=self.clock)

    def stop(self, node):
        self.loops.pop(node).__exit__()

    def kill(self, node):
        """Its folder, with what that has in memory, is left as it was while the agent ran."""
        self.cut(node)
        state = self.home / f"device-{node}/state"
        volatile = (state / "volatile").readlink()
        for folder in (state, volatile):
            shutil.copytree(folder, self.home / f"kept-{folder.name}", symlinks=True)
        self.stop(node)
        for folder in (state, volatile):
            shutil.rmtree(folder, ignore_errors=True)
            shutil.move(self.home / f"kept-{folder.name}", folder)

    def cut(self, node):
        for transport in self.transports[node]:
            transport.cut()

    def mend(self, node):
        for transport in self.transports[node]:
            transport.mend()

    def order(self, node, order, retain=False):
        orchestrator = self.broker.connect()
        orchestrator.poll(0)
        for piece in pieces_of(order):
            orchestrator.publish(self.topics.order(node), piece, retain)
        orchestrator.close()

    def install(self, *nodes):
        for node in nodes or self.manifest.links:
            self.order(node, Install(fleet_folder.job_of(self.folder, node)), retain=True)

    def push(self, node, *readings):
        loop = self.loops[node]
        return [one for reading in readings for one in loop.raise_alerts(loop.sensor.push(reading, None))]

    def run(self, seconds):
        for _ in range(round(seconds / ROUND_S)):
            self.clock.now += ROUND_S
            for node, loop in list(self.loops.items()):
                loop.step(0)
                if loop.retired:
                    self.stop(node)

    def retained(self, node):
        return json.loads(self.broker.retained.get(self.topics.estimate(node), "null"))

    def said(self, leaf, since=0):
        return [one for one in self.broker.log[since:] if one.topic.endswith(f"/{leaf}") and one.payload]

    def estimates(self, since=0):
        return [json.loads(one.payload) for one in self.said("estimate", since)]
