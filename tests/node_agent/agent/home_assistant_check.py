"""Run by a Python that has Home Assistant. Reads messages by topic, and prints what each entity shows."""

import asyncio
import importlib
import json
import sys
import tempfile

from homeassistant.components.mqtt import discovery, schemas
from homeassistant.components.mqtt.models import MqttValueTemplate
from homeassistant.core import HomeAssistant


def shown(config, topic, messages):
    return MqttValueTemplate(config.get("value_template")).async_render_with_possible_json_value(
        messages[topic]
    )


async def main(messages):
    HomeAssistant(tempfile.gettempdir())  # templates find it by themselves
    entities = {}
    for topic in [topic for topic in messages if topic.startswith("homeassistant/")]:
        assert (
            discovery.TOPIC_MATCHER.fullmatch(topic.removeprefix("homeassistant/"))["component"] == "device"
        )
        device = json.loads(messages[topic])
        schemas.DEVICE_DISCOVERY_SCHEMA(device)
        for component in device["components"].values():
            platform = importlib.import_module(f"homeassistant.components.mqtt.{component.pop('platform')}")
            config = platform.DISCOVERY_SCHEMA(component | {key: device[key] for key in ("device", "origin")})
            assert component.keys() <= config.keys(), "a key was dropped as unknown"
            online = all(shown(one, one["topic"], messages) == "online" for one in config["availability"])
            entities[config["name"]] = shown(config, config["state_topic"], messages) if online else None
    print(json.dumps(entities))


asyncio.run(main(json.load(sys.stdin)))
