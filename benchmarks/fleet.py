"""What a device costs: traffic, disk writes and CPU at one reading a second.

Eight averaging agents run from provisioned kits on Mosquitto with TLS, with a window of an hour that starts
full. Traffic is what `ss` counts on a device's sockets, plus 52 bytes of TCP and IP for each segment,
acknowledgements included. Writes are the kernel's `write_bytes` for the process, which leaves out a file
system's own journal. So, as root, two devices each get a disk of their own, with ext4 as on an SD card, and
every sector that reaches it is counted. One is mounted as the agent's service leaves it. All is scaled to a
day.

That takes a quarter of an hour, so it runs only as `python -m benchmarks.fleet day`.
"""

import json
import math
import os
import re
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

import numpy as np

from benchmarks.mqtt import cpu_s, peak_mb
from broker.local import find_mosquitto, free_port

NODES, WINDOW_S, DAY_S, HEADER_BYTES = 8, 3600, 86_400, 52
WARM_UP_S, MEASURED_S = 300, 600
BIN = Path(sys.executable).parent
SCENARIO = f"""
network = {{ kind = "ring", nodes = {NODES} }}
problem = {{ kind = "average", columns = ["t", "u"] }}
stream = {{ window = "{WINDOW_S}s" }}
"""

random = np.random.default_rng(1)


def line(node: int, now: float) -> bytes:
    """A daily swing of 10 degrees, with noise."""
    swing = 5 * math.sin(2 * math.pi * now / DAY_S)
    t, u = 20 + 0.2 * node + swing + random.normal(0, 0.3), 55 - 2 * swing + random.normal(0, 1)
    return f"{json.dumps({'time': round(now, 2), 't': round(t, 2), 'u': round(u, 1)})}\n".encode()


def start(stack: ExitStack, command: list[str | Path], folder: Path) -> "subprocess.Popen[bytes]":
    process = subprocess.Popen(
        command, cwd=folder, stdin=subprocess.PIPE, stderr=subprocess.DEVNULL, bufsize=0
    )
    stack.enter_context(process)
    stack.callback(process.terminate)
    return process


def sent(port: int) -> dict[tuple[int, str], tuple[int, int]]:
    """Bytes and segments, by process and socket."""
    text = subprocess.check_output(["ss", "-tinpOH", f"dport = :{port}"], text=True)
    found = re.findall(r":(\d+) .*pid=(\d+).*bytes_sent:(\d+).* segs_out:(\d+)", text)
    return {(int(pid), socket): (int(size), int(segments)) for socket, pid, size, segments in found}


def written(pid: int) -> int:
    return int(Path(f"/proc/{pid}/io").read_text().partition("write_bytes:")[2].split()[0])


def new_card(stack: ExitStack, folder: Path) -> Path:
    """Mount an empty disk there. Returns the file in which the kernel counts its traffic."""
    image = folder.with_suffix(".img")
    folder.mkdir(exist_ok=True)
    subprocess.run(
        ["mkfs.ext4", "-q", "-b4096", "-Elazy_itable_init=0,lazy_journal_init=0", image, "64M"],
        check=True,
        capture_output=True,
    )
    subprocess.run(["mount", "-o", "loop,noatime", image, folder], check=True)
    stack.callback(subprocess.run, ["umount", folder])
    device = folder.stat().st_dev
    return Path(f"/sys/dev/block/{os.major(device)}:{os.minor(device)}/stat")


def prepare_as_a_service(kit: Path) -> None:
    unit = (kit / "consensor-agent.service").read_text()
    (command,) = re.findall(r"^ExecStartPre=-\+(.*)", unit, re.M)
    subprocess.run(command.replace("/var/lib/consensor", str(kit / "state")), shell=True, check=True)


def reached(card: Path) -> int:
    return 512 * int(card.read_text().split()[6])


def a_day(fleet: Path, port: int) -> None:
    with ExitStack() as stack:
        start(stack, [str(find_mosquitto()), "-c", "mosquitto.conf"], fleet / "brokers/1")
        cards = {}
        if os.geteuid() == 0:
            cards["as the service leaves it"] = new_card(stack, fleet / "devices/0/state")
            cards["without `lazytime`"] = new_card(stack, fleet / "devices/1/state")
            prepare_as_a_service(fleet / "devices/0")
        command: list[str | Path] = [BIN / "consensor-agent", "--config", "agent.toml"]
        agents = [start(stack, command, fleet / f"devices/{node}") for node in range(NODES)]
        for node, agent in enumerate(agents):
            assert agent.stdin
            agent.stdin.writelines(line(node, now) for now in time.time() - np.arange(WINDOW_S, 0, -1))
        began, before, after = time.time(), {}, {}
        for second in range(WARM_UP_S + MEASURED_S):
            time.sleep(max(began + second - time.time(), 0))
            if second == WARM_UP_S:
                before, worn = sent(port), {name: reached(card) for name, card in cards.items()}
                costs = np.array([(written(agent.pid), cpu_s(agent.pid)) for agent in agents])
            if second >= WARM_UP_S and second % 5 == 4:  # a socket may be closed before the end
                after |= sent(port)
            for node, agent in enumerate(agents):
                assert agent.stdin
                agent.stdin.write(line(node, time.time()))
        costs = np.array([(written(agent.pid), cpu_s(agent.pid)) for agent in agents]) - costs
        traffic = {agent.pid: np.zeros(2) for agent in agents}
        for key, counts in after.items():
            traffic[key[0]] += np.subtract(counts, before.get(key, (0, 0)))
        tls, segments = np.transpose(list(traffic.values())) * DAY_S / MEASURED_S / 1e6
        statuses = {
            json.loads(path.read_text())["status"] for path in fleet.glob("devices/*/state/estimate.json")
        }
        assert statuses == {"current"}, statuses
        total = max(tls + HEADER_BYTES * segments)
        print(f"| Sent in a day, by the busiest | {total:.1f} MB; {max(tls):.1f} without TCP and IP |")
        own = costs[:, 0] * DAY_S / MEASURED_S / 1e6
        print(f"| Written in a day, by each process | {', '.join(f'{each:.1f}' for each in own)} MB |")
        for name, card in cards.items():
            wear = (reached(card) - worn[name]) * DAY_S / MEASURED_S / 1e6
            print(f"| Reaching an ext4 disk, {name} | {wear:.1f} MB |")
        print(f"| CPU | {100 * costs[:, 1].max() / MEASURED_S:.1f}% of a core |")
        print(f"| Memory | {max(peak_mb(agent.pid) for agent in agents):.0f} MB |")


def main() -> None:
    with tempfile.TemporaryDirectory() as home:
        port = free_port()
        Path(home, "site.toml").write_text(SCENARIO)
        provision = ["provision", "site.toml", "--out=fleet", "--data=-", f"--broker=127.0.0.1:{port}"]
        subprocess.run([BIN / "consensor", *provision], cwd=home, check=True, capture_output=True)
        print("| A device | Measured |\n|---|---|")
        a_day(Path(home, "fleet"), port)


if __name__ == "__main__":
    if sys.argv[1:] == ["day"]:
        main()
    else:
        print("This takes a quarter of an hour: python -m benchmarks.fleet day")
