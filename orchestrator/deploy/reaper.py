"""Removes a run's containers and networks when the run's process lets go of a pipe.

It is a process of its own, in its own session, so that neither a second Ctrl-C nor `kill -9` of the
orchestrator leaves anything behind.
"""

import subprocess
import sys
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress

import docker
from docker.errors import APIError

LABEL = "consensor.run"
ATTEMPTS = 10


@contextmanager
def reaping(run: str) -> Iterator[dict[str, str]]:
    """Gives the labels that mark things for removal."""
    command = [sys.executable, "-P", __file__, run]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.DEVNULL, start_new_session=True):
        yield {LABEL: run}


def reap(run: str) -> bool:
    """Looks again after removing, since the engine may still have been creating something."""
    engine, marked = docker.from_env().api, {"label": f"{LABEL}={run}"}
    for _ in range(ATTEMPTS):
        containers, networks = engine.containers(all=True, filters=marked), engine.networks(filters=marked)
        if not (containers or networks):
            return True
        with suppress(APIError), ThreadPoolExecutor(8) as pool:
            list(pool.map(lambda one: engine.remove_container(one, v=True, force=True), containers))
            list(pool.map(engine.remove_network, networks))
            continue
        time.sleep(1)
    return False


if __name__ == "__main__":
    sys.stdin.read()
    if not reap(sys.argv[1]):
        sys.exit(f"Docker would not remove all that has the label {LABEL}={sys.argv[1]}")
