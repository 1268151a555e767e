"""The file in which an area keeps the network that only its operator knows."""

import zlib
from typing import Literal

import msgspec
from msgspec.structs import replace

from node_agent.algorithms.grid.maths.data import AreaData, Live
from node_agent.errors import InputError
from node_agent.runtime import wire

_ADVICE = "run `consensor area` on this kit, with the area's own case"


class OwnModel(msgspec.Struct):
    format: Literal[1]
    ties: int  # a checksum of the kit's, which the model was joined to
    area: AreaData


def model_file(kit: AreaData, area: AreaData) -> bytes:
    return wire.encode(OwnModel(1, _checksum(kit), area))


def with_own_model(kit: AreaData, file: bytes | None) -> AreaData:
    """The job still says what all areas must do alike. Raises `InputError`."""
    if file is None:
        if kit.only_ties:
            raise InputError(f"model: area {kit.name} has only its ties; {_ADVICE}")
        return replace(kit, live=Live())
    try:
        model = wire.decode(file, OwnModel)
    except wire.WireError as error:
        raise InputError(f"model: it cannot be read ({error}); {_ADVICE}") from None
    if model.ties != _checksum(kit):
        raise InputError(f"model: it was made for other ties than this job's; {_ADVICE}")
    timing = {"scan_interval": kit.conventions.scan_interval, "wait": kit.conventions.wait}
    conventions = replace(model.area.conventions, **timing)
    return replace(model.area, conventions=conventions, reject=kit.reject, live=Live(model=zlib.crc32(file)))


def _checksum(kit: AreaData) -> int:
    assets = kit.assets
    shared = (
        kit.bus,
        kit.owner,
        kit.start,
        kit.branch,
        kit.admittance,
        assets.number,
        assets.ends,
        assets.closed,
    )
    return zlib.crc32(wire.encode(shared))
