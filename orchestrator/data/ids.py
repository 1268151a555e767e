"""When two spellings are one node."""

import re
import unicodedata
from collections.abc import Iterable
from decimal import Decimal

from node_agent.data.tables.files import refuse

_WHOLE = re.compile(r"(\d+)(?:[.,]0+)?", re.ASCII)
_SCIENTIFIC = re.compile(r"\d(\.\d{1,30})?[eE]\+\d\d", re.ASCII)
#: Accents, and marks that neither part two numbers nor give a sign, as they do in 1.1, -1 and A-.
_DECORATION = re.compile(
    r"[\u0300-\u036f\u200b\"'’]|(?<=[^\W\d_])[\s_.,;:-]+(?=\w)|(?<=\d)[\s_.,;:-]+(?=[^\W\d])|[\s_.,;:]+$"
)


def id_key(id: str) -> str:
    """The key under which ids from different places meet: `007`, `7` and `7.0` share one."""
    text = unicodedata.normalize("NFC", id.strip())
    if not text[:1].isdigit():
        return text
    if _SCIENTIFIC.fullmatch(text) and (number := Decimal(text)) == int(number):  # numpy.savetxt's way
        return str(int(number))
    whole = _WHOLE.fullmatch(text)
    return whole[1].lstrip("0") or "0" if whole else text


def one_spelling(where: str, ids: Iterable[str]) -> dict[str, str]:
    """Each id of one file, mapped to its first spelling there.

    `7` and `7.0` are one number saved by two programs. `007` beside `7` may be two sensors.
    """
    firsts: dict[str, str] = {}
    spelling = {id: firsts.setdefault(id_key(id), id) for id in dict.fromkeys(ids)}
    problems = [
        f"{where}: ids {first!r} and {id!r} may be one node or two; spell them alike, or rename one"
        for id, first in spelling.items()
        if id != first and _leading_zeros(id) != _leading_zeros(first)
    ]
    refuse(problems)
    return spelling


def lookalikes(ids: Iterable[str]) -> list[tuple[str, str]]:
    """Pairs that differ only in case, accents, punctuation or padding zeros, as `North` and `north.` do."""
    firsts: dict[str, str] = {}
    pairs = ((firsts.setdefault(_bare(id), id), id) for id in ids)
    return [(first, id) for first, id in pairs if first != id]


def natural(text: str) -> tuple[list[tuple[int, str]], str]:
    """A sort key that puts 2 before 10."""
    parts = re.split(r"([0-9]+)", text.casefold())
    return [(len(p.lstrip("0")), p.lstrip("0")) if i % 2 else (0, p) for i, p in enumerate(parts)], text


def _bare(id: str) -> str:
    letters = _DECORATION.sub("", unicodedata.normalize("NFKD", id).casefold())
    return id_key(re.sub(r"^([^\W\d]+)0+(?=\d+$)", r"\1", letters))


def _leading_zeros(id: str) -> int:
    return len(id) - len(id.lstrip("0"))
