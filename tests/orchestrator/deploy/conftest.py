import os
import shlex
import shutil
import subprocess
import sys
import time
from contextlib import ExitStack
from pathlib import Path

import pytest

from broker.local import find_mosquitto, free_port

BIN = Path(sys.executable).parent
MOSQUITTO = find_mosquitto()


def _until(condition, what, timeout=90):
    deadline = time.monotonic() + timeout
    while not (found := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.1)
    return found


@pytest.fixture(scope="session")
def until():
    return _until


@pytest.fixture(scope="session")
def project():
    return Path(__file__).resolve().parents[3]


@pytest.fixture(scope="session")
def engine():
    import docker

    try:
        client = docker.from_env()
    except docker.errors.DockerException:
        pytest.skip("no Docker engine answers")
    yield client
    client.close()


@pytest.fixture(scope="session")
def beside_engine(engine):
    """What to put before a command so that it finds published ports on 127.0.0.1."""
    return shlex.split(os.environ.get("CONSENSOR_TEST_DOCKER_PREFIX", ""))


class Fleet(ExitStack):
    """A provisioned folder, with real brokers and agents started from its kits as the manual says."""

    def __init__(self, home, scenario, *options, brokers=1):
        super().__init__()
        if not (MOSQUITTO and shutil.which("mosquitto_sub")):
            pytest.skip("Mosquitto and its clients are not installed")
        self.home, self.folder, self.ports = home, home / "fleet", [free_port() for _ in range(brokers)]
        (home / "scenario.toml").write_text(scenario)
        self.options = options
        self.provision()

    def provision(self, *more):
        brokers = [f"--broker=127.0.0.1:{port}" for port in self.ports]
        done = self.consensor("provision", "scenario.toml", "--out", "fleet", *brokers, *self.options, *more)
        assert done.returncode == 0, done.stderr
        return done

    def consensor(self, *arguments):
        command = [BIN / "consensor", *arguments]
        return subprocess.run(command, cwd=self.home, capture_output=True, text=True, timeout=240)

    def start(self, name, command, folder, **more):
        log = self.enter_context((self.home / f"{name}.log").open("a"))
        process = subprocess.Popen(command, cwd=folder, **{"stdout": log, "stderr": log, **more})
        self.enter_context(process)
        self.callback(process.kill)
        return process

    def start_broker(self, number=1):
        before = self.log(f"broker-{number}").count(" running")
        folder = self.folder / "brokers" / str(number)
        process = self.start(f"broker-{number}", [MOSQUITTO, "-c", "mosquitto.conf"], folder)
        _until(lambda: self.log(f"broker-{number}").count(" running") > before, "Mosquitto", 20)
        return process

    def start_agent(self, kit, program=BIN / "consensor-agent", **more):
        return self.start(f"agent-{kit}", [program, "--config", "agent.toml"], self.kit(kit), **more)

    def kit(self, name):
        return self.folder / "devices" / name

    def log(self, name):
        path = self.home / f"{name}.log"
        return path.read_text() if path.exists() else ""


@pytest.fixture(scope="session")
def new_fleet():
    return Fleet
