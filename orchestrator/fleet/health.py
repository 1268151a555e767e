"""How each of a fleet's devices is, from what it says when it is asked."""

import threading
import time
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Literal

import msgspec

from node_agent.arrays import Plain
from node_agent.errors import InputError, RunError
from node_agent.transport.protocol import Currency, Heartbeat, NodeAlert, SensorHealth
from orchestrator.deploy import fleet_folder
from orchestrator.deploy.fleet_folder import MANIFEST, Manifest
from orchestrator.deploy.membership import pairs_in
from orchestrator.fleet.connection import FleetConnection, Heard
from orchestrator.network.names import listing

#: A device that is asked answers every second. It is offline after this long without an answer.
ONLINE_S = 5.0

Job = Literal["current", "old", "borrowed", "none"]


class DeviceHealth(msgspec.Struct, kw_only=True):
    id: str
    online: bool = False
    heard_s: float | None = None  # ago
    broker: str = ""
    job: Job = "none"
    algorithm: str = ""
    sensor: str = ""  # in a few words
    sensor_ok: bool = True
    hears: list[str] = []
    deaf_to: list[str] = []
    status: str = ""  # of its estimate
    contributors: int = 0
    expected: int = 0
    rows: int = 0
    newest: float | None = None
    estimate: Plain | None = None
    alerts: list[NodeAlert] = []
    problems: list[str] = []


class FleetHealth(msgspec.Struct, kw_only=True):
    name: str
    links: list[tuple[str, str]]
    devices: list[DeviceHealth]
    summary: str
    problems: list[str]  # empty if all is well


class Monitor(AbstractContextManager["Monitor"]):
    """Keeps asking, in a thread. It needs only fleet.json and the orchestrator's login."""

    def __init__(self, folder: Path) -> None:
        self._folder, self._manifest = folder, fleet_folder.read(folder / MANIFEST, Manifest)
        self._connection = FleetConnection(folder, self._manifest)
        self._closing, self._failure = threading.Event(), ""
        self._thread = threading.Thread(target=self._listen, daemon=True)
        self._thread.start()

    def __exit__(self, *failure: object) -> None:
        self._closing.set()
        self._thread.join()
        self._connection.close()

    def wait(self, timeout_s: float) -> None:
        """Until every device has answered, or this long. Raises `RunError` if no broker does."""
        deadline, connection = time.monotonic() + timeout_s, self._connection
        while time.monotonic() < deadline and not connection.heard.keys() >= self._manifest.neighbours.keys():
            time.sleep(0.05)
        if not (connection.heard or connection.connected):
            raise RunError(self._failure or connection.problem)

    def look(self) -> FleetHealth:
        manifest, heard = self._manifest, dict(self._connection.heard)
        nodes = sorted(manifest.neighbours, key=lambda node: (len(node) if node.isdigit() else 99, node))
        devices = [_device(node, heard.get(node), manifest) for node in nodes]
        offline = {device.id for device in devices if not device.online}
        for device in devices:  # a device learns of a neighbour's death only from missing beacons
            device.hears = [node for node in device.hears if node not in offline]
        problems = [] if self._connection.connected else [self._failure or self._connection.problem]
        problems += _fleet_problems(devices, manifest)
        current = sum(device.status == Currency.CURRENT for device in devices)
        online = sum(device.online for device in devices)
        return FleetHealth(
            name=manifest.name,
            links=pairs_in(manifest.links or manifest.neighbours),
            devices=devices,
            summary=f"{online} of {len(devices)} devices are online, and {current} have a current estimate.",
            problems=problems,
        )

    def _listen(self) -> None:
        reread_at = 0.0
        while not self._closing.is_set():
            try:
                if time.monotonic() > reread_at:  # the fleet may be changed while it is watched
                    self._manifest = fleet_folder.read(self._folder / MANIFEST, Manifest)
                    reread_at = time.monotonic() + ONLINE_S
                self._connection.listen(list(self._manifest.neighbours))
                self._failure = ""
            except InputError as error:
                self._failure = str(error)
                self._closing.wait(1)


def _device(node: str, heard: Heard | None, manifest: Manifest) -> DeviceHealth:
    device = DeviceHealth(id=node, heard_s=heard and round(time.monotonic() - heard.at, 1))
    if heard is None or heard.status.state == "gone" or time.monotonic() > heard.at + ONLINE_S:
        return device
    status, health = heard.status, heard.status.health
    device.online, device.job = True, _job(status, manifest)
    device.problems += filter(None, [status.problem])
    if health is None:
        if manifest.digest or status.stored:
            device.problems.append(
                "its agent is older than this release, or has no job; install its kit again"
            )
        return device
    device.broker, device.hears, device.alerts = health.broker, health.hears, health.alerts
    device.deaf_to = [*health.deaf_to, *health.other_job]
    if estimate := health.estimate:
        device.algorithm, device.status, device.estimate = (
            estimate.algorithm,
            estimate.status,
            estimate.estimate,
        )
        device.contributors, device.expected = estimate.contributors, estimate.expected
        device.rows, device.newest = estimate.rows, estimate.newest
    device.sensor = "generated data" if manifest.generated else "the scenario's data"
    if sensor := health.sensor:
        device.sensor, device.sensor_ok = _in_words(sensor), not sensor.problem
        device.problems += [f"{sensor.source}: {sensor.problem}"] if sensor.problem else []
    if health.problem:
        device.problems.append(f"it refused its new job: {health.problem}")
    if health.deaf_to:
        device.problems.append(f"it does not hear {listing(health.deaf_to)}")
    if health.other_job:
        device.problems.append(f"it runs another job than {listing(health.other_job)}")
    return device


def _job(status: Heartbeat, manifest: Manifest) -> Job:
    if not status.stored:
        return "borrowed" if status.run else "none"
    return "old" if (status.health.revision if status.health else 0) < manifest.revision else "current"


def _in_words(sensor: SensorHealth) -> str:
    skipped = sum(sensor.skipped.values())
    words = [sensor.source, "failing" if sensor.problem else f"{sensor.readings:,} read"]
    return ", ".join([*words, f"{skipped:,} skipped"] if skipped else words)


def _fleet_problems(devices: list[DeviceHealth], manifest: Manifest) -> list[str]:
    standbys = manifest.broker.split(",")[1:]
    groups = {
        "Offline": [one.id for one in devices if not one.online],
        "On an old job, which `consensor fleet apply` replaces": [
            one.id for one in devices if one.job == "old"
        ],
        "On a standby broker": [one.id for one in devices if one.broker in standbys],
        "Not current": [one.id for one in devices if one.status not in ("", Currency.CURRENT)],
    }
    problems = [
        f"{what}: {'devices' if nodes[1:] else 'device'} {listing(nodes)}."
        for what, nodes in groups.items()
        if nodes
    ]
    return problems + [f"Device {one.id}: {problem}." for one in devices for problem in one.problems]
