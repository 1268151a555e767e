"""Removes a run's containers and networks when the run ends, even by a second Ctrl-C or `kill -9`."""

import sys
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress

import docker
from docker.errors import APIError

from node_agent.processes import afterwards

LABEL = "consensor.run"
ATTEMPTS = 10


@contextmanager
def reaping(run: str) -> Iterator[dict[str, str]]:
    """Gives the labels that mark things for removal."""
    with afterwards(sys.executable, "-P", __file__, run):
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
    if not reap(sys.argv[1]):
        sys.exit(f"Docker would not remove all that has the label {LABEL}={sys.argv[1]}")
