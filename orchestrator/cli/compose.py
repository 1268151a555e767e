"""What compose.yaml's orchestrator container runs: `consensor run`, as the owner of the mounted folder."""

import os
import shlex
import sys
from pathlib import Path

from orchestrator.deploy import HANDOVER_VARIABLE

PROJECT = Path("/project")


def main() -> None:
    owner = PROJECT.stat()
    os.setgroups([])
    os.setgid(owner.st_gid)
    os.setuid(owner.st_uid)
    os.chdir(PROJECT)
    os.environ.update({HANDOVER_VARIABLE: "/handover", "HOME": "/tmp"})
    scenario, agents, port = (os.environ[name] for name in ("SCENARIO", "AGENTS", "WATCH_PORT"))
    if not (PROJECT / scenario).resolve().is_relative_to(PROJECT):
        _refuse(
            f"SCENARIO: the container sees only FOLDER, and {scenario} is not a path inside it; try "
            f"FOLDER={Path(scenario).parent} SCENARIO={Path(scenario).name}"
        )
    try:
        options = shlex.split(os.environ["OPTIONS"])
    except ValueError as error:
        _refuse(f"OPTIONS: {error}")
    sys.argv = ["consensor", "run", scenario, "--on", "docker", "--agents", agents]
    sys.argv += ["--watch", "--watch-at", f"0.0.0.0:{port}", *options]

    from orchestrator import cli

    cli.main()


def _refuse(problem: str) -> None:
    print(f"error: {problem}", file=sys.stderr)
    sys.exit(2)


if __name__ == "__main__":
    main()
