"""Telling when one column of numbers holds several quantities, as OpenAQ's and InfluxDB's exports do."""

import re
import unicodedata
from collections.abc import Iterable, Sequence

import numpy as np

from node_agent.arrays import Floats, Ints
from node_agent.data.tables.cells import is_number
from node_agent.data.tables.header import Header, name_key, without_unit
from node_agent.data.times import is_time_name
from orchestrator.data.columns import Labels

_ANY_VALUE = re.compile(
    r"(data|obs|sample|measured|sensor|raw|numeric|result|mess)?"
    r"(value|val|v|state|reading|result|measurement|observation|concentration|payload|valeur|valor|wert|mean|avg)"
)
_SAYS_QUANTITY = re.compile(
    r"(parameter|param|variable|quantity|metric|measurand|(air)?pollutant|element|field|characteristic|property"
    r"|datatype|sensortype|measurementtype|readingtype|deviceclass)(name|id|code)?"
)
_SAYS_UNIT = re.compile(r"(.*?)(?:units?|uom|einheit|unité)(?:ofmeasure(?:ment)?|name|code)?")
_MAY_SAY_QUANTITY = re.compile(r"type|kind|channel|name|key|tag|topic|sensor|measure(ment)?|signal|series")
_UNITS = re.compile(
    r".*[°%/].*|(deg(rees?)?)?([cfk]|celsius|fahrenheit|kelvin)|[hk]?pa|m?bar|psi|inhg|pp[mb]|[mk]?(v|a|wh?)|[mck]?m|ft|in|mph|kn|lu?x"
)
_QUANTITIES = re.compile(
    r"\b(?:(temp|temperature?|air ?tc?|ptemp|tmax|tmin)|(hum|humidity|rh)|(press|pressure|baro)"
    r"|(batt?|battv|battery|vbat)|(volt|voltage)|(power)|(energy)|(rssi|linkquality)|(lux|illuminance)"
    r"|(moisture)|(t?voc)|(wind|windspeed)|(rainfall|precipitation|prcp)|(co2)"
    r"|(no2)|(o3|ozone)|(so2)|(pm25)|(pm10))\d*\b"
)
_MAX_LABELS = 50


def two_named_in(names: Iterable[str]) -> tuple[str, str] | None:
    """Two of the names that speak of different quantities, such as `hall_temp` and `hall_humidity`."""
    firsts: dict[int | None, str] = {}
    for name in names:
        words = re.sub(r"(?<=[a-z])(?=[A-Z])|_", " ", name).lower().replace("2.5", "25")
        if found := list(_QUANTITIES.finditer(words)):
            firsts.setdefault(found[-1].lastindex, name)
    first, second, *_ = [*firsts.values(), "", ""]
    return (first, second) if second else None


def is_generic(columns: Iterable[str]) -> bool:
    """Whether a column is called `value` or the like, which does not say what it holds."""
    return any(_ANY_VALUE.fullmatch(name_key(without_unit(name).rpartition(".")[2])) for name in columns)


def says_unit(column: str) -> bool:
    return bool(_SAYS_UNIT.fullmatch(name_key(column)))


def describing_columns(header: Header, sample: list[list[str]], chosen: Sequence[str]) -> list[int]:
    """The columns that may say what quantity or unit each row holds."""
    generic, keys = is_generic(chosen), set(map(name_key, chosen))
    if generic or len(chosen) == 1:
        keys.add("")
    places: list[int] = []
    for at, key in enumerate(map(name_key, header.names)):
        unit = _SAYS_UNIT.fullmatch(key)
        is_text = generic and any(at < len(row) and row[at] and not is_number(row[at]) for row in sample)
        if (unit and unit[1] in keys) or ("" in keys and _SAYS_QUANTITY.fullmatch(key)):
            places.insert(0, at)
        elif (is_text and not is_time_name(key)) or (generic and _MAY_SAY_QUANTITY.fullmatch(key)):
            places.append(at)
    return places[:12]


def mixed_labels(
    column: str, labels: Labels, values: Floats, owners: Ints, times: Ints | None, generic: bool
) -> list[str]:
    """The labels in `column`, if they show that `values` are of several quantities or units."""
    present = np.bincount(labels.codes[~np.isnan(values)], minlength=len(labels.texts)).nonzero()[0]
    names = list(
        {_folded(labels.texts[code]): labels.texts[code] for code in present if labels.texts[code]}.values()
    )
    key = name_key(column)
    if len(names) < 2 or _SAYS_QUANTITY.fullmatch(key):
        return names if len(names) > 1 else []
    if says_unit(column):
        return names if any(_UNITS.fullmatch(_folded(name)) for name in names) else []
    if generic and (pair := two_named_in(names)):
        return list(dict.fromkeys([*pair, *names]))
    if not generic or len(names) > _MAX_LABELS or (times is None and not _MAY_SAY_QUANTITY.fullmatch(key)):
        return []
    import pandas as pd

    rows = pd.DataFrame({"owner": owners, "time": 0 if _MAY_SAY_QUANTITY.fullmatch(key) else times})
    shared = len(rows.assign(label=labels.codes).drop_duplicates()) / len(rows.drop_duplicates())
    groups = pd.Series(values).groupby(labels.codes)
    lie_apart = groups.quantile(0.1).max() > groups.quantile(0.9).min()
    return names if shared >= 1.5 and lie_apart else []


def _folded(label: str) -> str:
    return name_key(unicodedata.normalize("NFKC", label)).replace("μ", "u").replace("^", "")
