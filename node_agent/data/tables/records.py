"""JSON as sensors and MQTT loggers write it, turned into flat records."""

import json
import re

Fields = dict[str, object]

_MAX_DEPTH = 12
_TIME, _TOPIC = r"\d[\d/.:TZ+ -]{6,40}?", r'[^\W\d][\w.-]*(?:/[^{"\t]{0,200}?)?'
_PREFIX = re.compile(rf'(?:({_TIME})[ \t]+)?(?:({_TOPIC})[ \t]+)?(?=\{{\s*")')
_OBJECT = re.compile(r'\s*(\[\s*)?\{\s*"')
_BARE_NAN = re.compile(r"(?<=[:,\[])\s*-?nan(?=\s*[,}\]])")


def is_json(line: str) -> bool:
    """Whether a line holds a JSON object or an array of them, perhaps after a time and a topic."""
    return "{" in line and bool(_OBJECT.match(line) or _PREFIX.match(line))


def records_in(line: str) -> list[Fields]:
    """A line's records. As `mosquitto_sub -v` writes them, they may follow a time and a topic."""
    prefix = None if line.startswith(("{", "[")) else _PREFIX.match(line)
    document = decoded(line[prefix.end() :] if prefix else line)
    records = [flatten(item) for item in (document if isinstance(document, list) else [document])]
    if prefix and prefix.end():
        time, topic = prefix.groups()
        before = {name: text for name, text in (("time", time), ("topic", topic)) if text}
        return [before | record for record in records]
    return records


def decoded(text: str) -> object:
    """The JSON in `text`, where C's `nan` counts as null. Raises `ValueError`."""
    try:
        return json.loads(_BARE_NAN.sub("null", text) if "nan" in text else text)
    except RecursionError:
        raise ValueError("nested too deeply") from None


def flatten(value: object, path: str = "", depth: int = 0) -> Fields:
    """The scalars by dotted path, such as `AM2301.Temperature`. A payload saved as text is opened too."""
    if isinstance(value, str) and value.startswith("{") and value.endswith("}"):
        try:
            value = decoded(value)
        except ValueError:
            return {path: value}
    if not isinstance(value, dict | list):
        return {path: value}
    fields: Fields = {}
    for key, item in value.items() if isinstance(value, dict) else enumerate(value):
        name = f"{path}.{key}" if path else str(key)
        if type(item) in (float, int) or (type(item) is str and item[:1] != "{"):
            fields[name] = item
        elif depth < _MAX_DEPTH:
            fields |= flatten(item, name, depth + 1)
    return fields
