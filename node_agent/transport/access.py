"""How to reach a broker. A password comes from a file or the environment, never from a command line."""

import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple
from urllib.parse import urlsplit

from node_agent.errors import InputError

_PORTS = {"mqtt": 1883, "mqtts": 8883}


class Address(NamedTuple):
    host: str
    port: int
    tls: bool


@dataclass(frozen=True)
class Access:
    """`ca` is the certificate that an mqtts:// broker's must lead to; by default, any of the system's."""

    url: str
    username: str = ""
    password: str = field(default="", repr=False)
    ca: Path | None = None

    def __post_init__(self) -> None:
        if not self.address.tls and self.ca:
            raise InputError(f"broker {self.url}: a CA is given, but only mqtts:// uses TLS")

    @classmethod
    def from_environment(cls, url: str, username: str = "", password: str = "", ca: str = "") -> "Access":
        """The environment supplies what the arguments leave out."""
        ca = ca or os.environ.get("CONSENSOR_CA", "")
        return cls(
            url,
            username or os.environ.get("CONSENSOR_USERNAME", ""),
            password or os.environ.get("CONSENSOR_PASSWORD", ""),
            Path(ca) if ca else None,
        )

    def environment(self) -> dict[str, str]:
        """The variables that give an agent this access."""
        return {
            "CONSENSOR_BROKER": self.url,
            "CONSENSOR_USERNAME": self.username,
            "CONSENSOR_PASSWORD": self.password,
            "CONSENSOR_CA": str(self.ca or ""),
        }

    @property
    def address(self) -> Address:
        if "@" in self.url:
            raise InputError(
                "broker: a URL may not hold a user or password, since command lines are public; "
                "set CONSENSOR_USERNAME and CONSENSOR_PASSWORD"
            )
        try:
            parts = urlsplit(self.url if "://" in self.url else f"mqtt://{self.url}")
            if parts.scheme in _PORTS and parts.hostname and parts.port != 0 and not parts.path.strip("/"):
                parts.hostname.encode("idna")
                return Address(parts.hostname, parts.port or _PORTS[parts.scheme], parts.scheme == "mqtts")
        except ValueError:
            pass
        raise InputError(f"broker {self.url!r}: expected mqtt://HOST[:PORT] or mqtts://HOST[:PORT]")
