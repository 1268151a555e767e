"""The `consensor-agent` command."""

import argparse
import logging
import os
import signal
import sys
import time
from pathlib import Path

from node_agent.agent.config import Config, load_config
from node_agent.errors import InputError, RunError

HEALTHY_S = 15.0


def build() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="consensor-agent",
        description="Host one node, or several, and estimate with their neighbours over MQTT.",
        epilog="A login may also come from CONSENSOR_USERNAME and CONSENSOR_PASSWORD.",
        allow_abbrev=False,
    )
    add = parser.add_argument
    add("--config", type=Path, metavar="FILE", help="settings as TOML; flags override them")
    add("--broker", metavar="URL", help="mqtt://HOST[:PORT], or mqtts:// for verified TLS")
    add("--node", dest="nodes", action="append", metavar="ID", help="the node to host; may be repeated")
    add("--name", help="for an agent that hosts whichever nodes it is given")
    add("--fleet", metavar="NAME", help='shared by the agents that work together (default: "default")')
    add("--credentials", metavar="FILE", help="TOML with username and password")
    add("--ca", metavar="FILE", help="the certificate to verify the broker by (default: the system's)")
    add("--state", metavar="DIR", help="for checkpoints (default: under ~/.local/state/consensor)")
    add("--plugin", dest="plugins", action="append", metavar="FILE", help="a Python file of algorithms")
    add("--job", metavar="FILE", help="a stored job, to run without an orchestrator")
    add("--data", metavar="FILE", help="the node's own readings; - follows standard input")
    add("--columns", type=_names, metavar="A,B", help="which columns of --data to read")
    add("--temporary", action="store_true", help="for one run only: retain nothing on the broker")
    add("--health", action="store_true", help="exit with 0 if the agent with these settings is connected")
    return parser


def main() -> None:
    # The matrices are small, so more threads cost more than they give, and change the last digits.
    for variable in ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"):
        os.environ.setdefault(variable, "1")
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    logging.basicConfig(level=logging.INFO, format="%(message)s")
    flags = vars(build().parse_args())
    path, health = flags.pop("config"), flags.pop("health")
    try:
        config = load_config(path, flags)
        if health:
            sys.exit(not _is_healthy(config))
        if problems := config.problems():
            raise InputError(*problems)
        from node_agent.agent.loop import Agent

        Agent(config).serve()
    except KeyboardInterrupt:
        pass
    except InputError as error:
        print(*(f"error: {problem}" for problem in error.problems), sep="\n", file=sys.stderr)
        sys.exit(2)
    except RunError as error:
        sys.exit(f"error: {error}")


def _is_healthy(config: Config) -> bool:
    if not (config.state or config.name or config.nodes):
        raise InputError("--health: give the agent's --config, --state or --node")
    return config.health_file.exists() and time.time() - config.health_file.stat().st_mtime < HEALTHY_S


def _names(text: str) -> list[str]:
    return [name.strip() for name in text.split(",")]
