"""The `consensor-agent` command."""

import argparse
import logging
import os
import signal
import sys
from pathlib import Path

from node_agent.agent.config import Config, column_names, json_paths, load_config
from node_agent.agent.health import ailment
from node_agent.errors import InputError, RunError


def build() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="consensor-agent",
        description="Host one node, or several, and estimate with their neighbours over MQTT.",
        epilog="A login may also come from CONSENSOR_USERNAME and CONSENSOR_PASSWORD.",
        allow_abbrev=False,
    )
    add = parser.add_argument
    add("--config", type=Path, metavar="FILE", help="settings as TOML; flags override them")
    add(
        "--broker",
        metavar="URL",
        help="mqtt://HOST[:PORT], or mqtts:// for verified TLS; standbys after commas",
    )
    add("--node", dest="nodes", action="append", metavar="ID", help="the node to host; may be repeated")
    add("--name", help="for an agent that hosts whichever nodes it is given")
    add("--fleet", metavar="NAME", help='shared by the agents that work together (default: "default")')
    add("--credentials", metavar="FILE", help="TOML with username and password")
    add("--ca", metavar="FILE", help="the certificate to verify the broker by (default: the system's)")
    add("--certificate", metavar="FILE", help="the agent's own, for a broker that requires one")
    add("--key", metavar="FILE", help="its private key, unless that is in the same file")
    add("--state", metavar="DIR", help="for its own files (default: under ~/.local/state/consensor)")
    add("--plugin", dest="plugins", action="append", metavar="FILE", help="a Python file of algorithms")
    add("--job", metavar="FILE", help="a stored job, to run without an orchestrator")
    add("--data", metavar="FILE", help="the node's own readings, followed as they grow; - for standard input")
    add("--sensor", metavar="COMMAND", help="a program that prints readings; it is restarted if it ends")
    add("--topic", dest="topics", action="append", metavar="TOPIC", help="an MQTT topic of readings")
    add("--topic-broker", metavar="URL", help="the broker of --topic (default: the fleet's)")
    add("--path", dest="paths", action="append", metavar="COLUMN=PATH", help="a column's place in JSON")
    add("--columns", type=column_names, metavar="A,B", help="which columns of the readings to take")
    add("--temporary", action="store_true", help="for one run only: retain nothing on the broker")
    add("--health", action="store_true", help="exit with 0 if this agent is connected and its sensor works")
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
        config = load_config(path, flags | {"paths": json_paths(flags["paths"] or ())})
        if health:
            sys.exit(_ailment(config) or 0)
        if problems := config.problems():
            raise InputError(*problems)
        _serve(config)
    except KeyboardInterrupt:
        pass
    except InputError as error:
        print(*(f"error: {problem}" for problem in error.problems), sep="\n", file=sys.stderr)
        sys.exit(2)
    except RunError as error:
        sys.exit(f"error: {error}")


def _serve(config: Config) -> None:
    from node_agent.agent.loop import Loop

    with Loop(config) as loop:
        if loop.sensor:  # an exception at any other point could lose a reading
            for ending in (signal.SIGTERM, signal.SIGINT):
                signal.signal(ending, lambda *_: loop.stop())
        loop.serve()
    if loop.retired:
        print("This node has been retired from its fleet.", file=sys.stderr)


def _ailment(config: Config) -> str:
    if not (config.state or config.name or config.nodes):
        raise InputError("--health: give the agent's --config, --state or --node")
    return ailment(config.state_folder)
