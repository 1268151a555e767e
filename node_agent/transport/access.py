"""How to reach a broker. A password comes from a file or the environment, never from a command line."""

import os
import ssl
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple
from urllib.parse import urlsplit

from node_agent.errors import InputError

_PORTS = {"mqtt": 1883, "mqtts": 8883}


class Endpoint(NamedTuple):
    url: str
    host: str
    port: int
    tls: bool


@dataclass(frozen=True)
class Access:
    """`url` may list standby brokers after the main one, with commas between. One login serves them all."""

    url: str
    username: str = ""
    password: str = field(default="", repr=False)
    ca: Path | None = None  # what an mqtts:// broker's certificate must lead to; by default, the system's
    certificate: Path | None = None  # the client's own, for a broker that requires one
    key: Path | None = None  # unless it is in the certificate's file

    def __post_init__(self) -> None:
        plain = [endpoint.url for endpoint in self.endpoints if not endpoint.tls]
        if plain and (self.ca or self.certificate):
            given = "CA" if self.ca else "client certificate"
            raise InputError(f"broker {plain[0]}: a {given} is given, but only mqtts:// uses TLS")
        if self.key and not self.certificate:
            raise InputError(f"{self.key}: a client's key is given without its certificate")

    @classmethod
    def from_environment(
        cls,
        url: str,
        username: str = "",
        password: str = "",
        ca: str = "",
        certificate: str = "",
        key: str = "",
    ) -> "Access":
        """The environment supplies what the arguments leave out."""
        given = {"USERNAME": username, "PASSWORD": password, "CA": ca, "CERTIFICATE": certificate, "KEY": key}
        username, password, *files = (
            value or os.environ.get(f"CONSENSOR_{name}", "") for name, value in given.items()
        )
        return cls(url, username, password, *(Path(file) if file else None for file in files))

    def environment(self) -> dict[str, str]:
        """The variables that give an agent this access."""
        return {
            "CONSENSOR_BROKER": self.url,
            "CONSENSOR_USERNAME": self.username,
            "CONSENSOR_PASSWORD": self.password,
            "CONSENSOR_CA": str(self.ca or ""),
            "CONSENSOR_CERTIFICATE": str(self.certificate or ""),
            "CONSENSOR_KEY": str(self.key or ""),
        }

    @property
    def endpoints(self) -> list[Endpoint]:
        """In order of preference."""
        if "@" in self.url:
            raise InputError(
                "broker: a URL may not hold a user or password, since command lines are public; "
                "set CONSENSOR_USERNAME and CONSENSOR_PASSWORD"
            )
        return [_endpoint(url.strip()) for url in self.url.split(",")]

    def tls_context(self) -> ssl.SSLContext:
        try:
            context = ssl.create_default_context(cafile=self.ca)
        except OSError as error:
            raise InputError(f"{self.ca}: not a readable CA certificate: {error.strerror}") from error
        if self.ca:
            # From Python 3.13 a CA must state its key usage, which one made by Mosquitto's recipe does not.
            context.verify_flags &= ~ssl.VERIFY_X509_STRICT
        if self.certificate:
            try:
                context.load_cert_chain(self.certificate, self.key, password="")
            except OSError as error:
                raise InputError(
                    f"{self.certificate}, {self.key or 'which must hold its key'}: "
                    f"not a client certificate and its unencrypted key, in PEM: {error.strerror}"
                ) from error
        return context


def _endpoint(url: str) -> Endpoint:
    try:
        parts = urlsplit(url if "://" in url else f"mqtt://{url}")
        if parts.scheme in _PORTS and parts.hostname and parts.port != 0 and not parts.path.strip("/"):
            parts.hostname.encode("idna")
            return Endpoint(url, parts.hostname, parts.port or _PORTS[parts.scheme], parts.scheme == "mqtts")
    except ValueError:
        pass
    raise InputError(f"broker {url!r}: expected mqtt://HOST[:PORT] or mqtts://HOST[:PORT]")
