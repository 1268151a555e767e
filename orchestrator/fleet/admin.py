"""Brings a running broker's accounts into line with a fleet's folder."""

import secrets
import time
from collections.abc import Iterable, Sequence
from contextlib import closing
from pathlib import Path

import msgspec

from broker.access import CONTROL_TOPIC, RESPONSE_TOPIC, Account, Command, commands_to_reach
from node_agent.errors import InputError, RunError
from node_agent.transport.access import Access
from node_agent.transport.base import Publication
from node_agent.transport.mqtt import CONNECT_S, MqttTransport
from orchestrator.deploy.broker_tree import Address

#: The broker saves all its accounts after each command, which takes a while in a large fleet.
COMMANDS_AT_ONCE, ANSWER_S = 20, 15.0


class _Client(msgspec.Struct):
    username: str
    textdescription: str = ""


class _Data(msgspec.Struct):
    clients: list[_Client] = []


class _Response(msgspec.Struct, rename="camel"):
    command: str
    correlation_data: str = ""
    error: str = ""
    data: _Data | None = None


class _Responses(msgspec.Struct):
    responses: list[_Response]


def update_broker(
    address: Address, ca: Path, admin: Account, accounts: Sequence[Account], retained: Iterable[Publication]
) -> None:
    """`retained` replaces what former nodes have left. Raises `RunError` unless the broker confirms."""
    access = Access(address.url, admin.username, admin.password, ca)
    with closing(MqttTransport(access)) as transport:
        try:
            _connect(transport)
            wrong = commands_to_reach(accounts, _clients(transport))
            responses = []
            for start in range(0, len(wrong), COMMANDS_AT_ONCE):
                responses += _ask(transport, wrong[start : start + COMMANDS_AT_ONCE])
            for publication in retained:
                transport.publish(*publication)
            if commands_to_reach(accounts, _clients(transport)):
                errors = [f"{one.command}: {one.error}" for one in responses if one.error]
                raise RunError(f"it did not take all of its new accounts ({', '.join(errors[:3])})")
        except InputError as refusal:
            raise RunError("it refused the fleet's administrator; install its kit again") from refusal


def _connect(transport: MqttTransport) -> None:
    transport.subscribe([RESPONSE_TOPIC])
    deadline = time.monotonic() + CONNECT_S
    while not transport.ready:
        transport.poll(0.05)
        if transport.absent or time.monotonic() > deadline:
            raise RunError(transport.problem)


def _clients(transport: MqttTransport) -> dict[str, str]:
    """Each one's description, by its name."""
    listed = _ask(transport, [{"command": "listClients", "verbose": True, "count": -1}])[0]
    return {one.username: one.textdescription for one in (listed.data.clients if listed.data else ())}


def _ask(transport: MqttTransport, commands: Sequence[Command]) -> list[_Response]:
    word, deadline = secrets.token_hex(8), time.monotonic() + ANSWER_S
    tagged = [command | {"correlationData": word} for command in commands]
    transport.publish(CONTROL_TOPIC, msgspec.json.encode({"commands": tagged}))
    while time.monotonic() < deadline and transport.session:
        for _, payload, _ in transport.poll(0.1):
            try:
                responses = msgspec.json.decode(payload, type=_Responses).responses
            except msgspec.DecodeError:
                continue
            if responses and responses[0].correlation_data == word:
                return responses
    raise RunError("its dynamic-security plug-in does not answer")
