"""`consensor area`."""

from pathlib import Path
from typing import Annotated

import typer

from node_agent.errors import InputError
from orchestrator.cli.arguments import Settings, overrides_from

MODEL = "model.bin"
_KEYS = ("tags", "zero_injections", "good_quality", "load_sign", "day_first")


def command(
    kit: Annotated[Path, typer.Argument(metavar="KIT", help="The folder of this area's kit.")],
    case: Annotated[str, typer.Argument(metavar="CASE", help="The area's own network, in any format.")],
    settings: Settings = None,
) -> None:
    """Give a grid area's kit the network that only its operator knows."""
    import msgspec
    import tomli_w

    from node_agent.agent.checkpoints import replace_file, unseal
    from node_agent.algorithms.grid.bases.stored import area_data
    from node_agent.algorithms.grid.scans.own_model import model_file
    from node_agent.runtime.wire import WireError
    from node_agent.transport.protocol import Assign
    from orchestrator.common.formatting import printable
    from orchestrator.deploy.device_kits import SETTINGS
    from orchestrator.deploy.fleet_folder import JOB
    from orchestrator.problems.grid.loading import load_case
    from orchestrator.problems.grid.own_network import own_network
    from orchestrator.problems.grid.spec import GridSpec
    from orchestrator.scenario.loading import read_toml

    keys = {key.removeprefix("problem."): value for key, value in overrides_from(settings).items()}
    if unknown := keys.keys() - _KEYS:
        raise InputError(f"--set {min(unknown)}: an area sets only {', '.join(_KEYS)}")
    try:
        spec = msgspec.convert(keys, GridSpec)
    except msgspec.ValidationError as error:
        raise InputError(f"--set: {error}") from None
    try:
        ties = area_data(unseal((kit / JOB).read_bytes(), Assign).data[0])
    except (OSError, WireError, LookupError, msgspec.ValidationError):
        ties = None
    if ties is None or ties.live is None:
        raise InputError(f"{kit}: it is not the kit of a grid area that takes its own scans")
    network, agent = load_case(case), read_toml(kit / SETTINGS)
    area = own_network(ties, network, spec.conventions(network, Path()))
    replace_file(kit / MODEL, model_file(ties, area), durable=True)
    if agent.get("model") != MODEL:
        replace_file(kit / SETTINGS, tomli_w.dumps(agent | {"model": MODEL}).encode(), durable=True)
    tied = int((area.assets.ends >= area.owned).any(axis=1).sum())
    counts = f"{area.owned:,} buses, {len(area.branch) - tied:,} branches and {tied:,} ties"
    print(printable(f"Area {area.name} has {counts}, in {kit / MODEL}. Start or restart its agent."))
