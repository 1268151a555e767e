"""`consensor new`."""

from pathlib import Path
from typing import Annotated

import typer

from node_agent.errors import InputError

TEMPLATE = Path(__file__).parents[2] / "scenario" / "template.toml"


def command(name: Annotated[str, typer.Argument(metavar="NAME", help="Writes NAME.toml.")]) -> None:
    """Write a commented scenario to start from."""
    path = Path(name.removesuffix(".toml") + ".toml")
    try:
        with path.open("xb") as file:
            file.write(TEMPLATE.read_bytes())
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}; choose another name") from error
    print(f"Wrote {path}. Edit it, then: consensor run {path}")
