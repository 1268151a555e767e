"""Arguments that several commands take."""

from typing import Annotated

import typer

ScenarioName = Annotated[str, typer.Argument(metavar="SCENARIO", help="A TOML file or a bundled name.")]
Settings = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="KEY=VALUE", help="Override one key; the value is TOML or a bare string."),
]
Force = Annotated[bool, typer.Option("--force", help="Replace what an earlier run left in the folder.")]


def overrides_from(settings: list[str] | None) -> dict[str, object]:
    from orchestrator.scenario.loading import parse_override

    return dict(map(parse_override, settings or ()))
