"""A node as a Home Assistant device, in the format of its MQTT device discovery."""

from collections.abc import Iterator

from node_agent.arrays import Plain
from node_agent.data.alerts import AlertKind
from node_agent.transport.protocol import Estimate
from node_agent.transport.topics import Topics, level
from node_agent.version import __version__

#: Longer lists, and all tables such as a mixture's means, are shown only as attributes of the status.
MOST_VALUES = 32
_RELIABLE = "{{ 'online' if value_json.status in ['current', 'partial'] else 'offline' }}"
_ALERT = "{{ dict(value_json, event_type=value_json.kind) | to_json }}"


def discovery(topics: Topics, fleet: str, estimate: Estimate) -> Plain:
    node, device = estimate.node, topics.device_id(estimate.node)
    online, state = {"topic": topics.availability(node)}, topics.estimate(node)
    reliable = [online, {"topic": state, "value_template": _RELIABLE}]

    def sensor(name: str, value: str, **more: object) -> Plain:
        return {"name": name, "state_topic": state, "value_template": f"{{{{ value_json{value} }}}}", **more}

    components = {
        "status": sensor("Status", ".status", json_attributes_topic=state),
        "contributors": sensor("Contributors", ".contributors", entity_category="diagnostic"),
        "rows": sensor("Readings", ".rows", entity_category="diagnostic"),
        "alert": {
            "platform": "event",
            "name": "Alert",
            "state_topic": topics.alert(node),
            "event_types": [kind.value for kind in AlertKind],
            "value_template": _ALERT,
        },
    }
    for name, value in _numbers(estimate):
        measured = {"state_class": "measurement", "availability": reliable, "availability_mode": "all"}
        components[level(name).replace("~", "_")] = sensor(name, value, **measured)
    return {
        "device": {"identifiers": [device], "name": f"{fleet} {node}", "model": estimate.algorithm},
        "origin": {"name": "Consensor", "sw_version": __version__},
        "components": {
            key: {"platform": "sensor", "unique_id": f"{device}_{key}", "availability": [online]} | component
            for key, component in components.items()
        },
    }


def _numbers(estimate: Estimate) -> Iterator[tuple[str, str]]:
    """Each number's name, and its place in a template. No name of the user's gets into one."""
    for part, values in estimate.estimate.items():
        if not part.isidentifier():
            continue
        if isinstance(values, float):
            yield part.capitalize(), f".estimate['{part}']"
        elif isinstance(values, list) and len(values) <= MOST_VALUES and part in ("mean", "coefficients"):
            for index, column in enumerate(estimate.columns[: len(values)]):
                yield f"{part.capitalize().removesuffix('s')} {column}", f".estimate['{part}'][{index}]"
