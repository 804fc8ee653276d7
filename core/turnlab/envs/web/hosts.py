"""Which hosts an episode may reach, and how often."""

import ipaddress
import re
import time
from collections.abc import Iterable
from urllib.parse import urlsplit

from turnlab.errors import InputError

Place = tuple[str, int]  # a host and a port
PORTS = {"http": 80, "https": 443}
_PATTERN = re.compile(r"(\*|(?:\*\.)?[\w-]+(?:\.[\w-]+)*|\[[\da-f:]+\])(?::(\d{1,5}))?")
_next_load: dict[str, float] = {}


def place(url: str) -> Place | None:
    """None unless it is an http or https address."""
    try:
        parts = urlsplit(url)
        if parts.scheme in PORTS and parts.hostname and "\\" not in parts.netloc:  # a browser reads \ as /
            return _name(parts.hostname), parts.port or PORTS[parts.scheme]
    except ValueError:
        pass
    return None


def _name(host: str) -> str:
    host = host.lower().strip("[]").removesuffix(".")
    return host if host.isascii() else host.encode("idna").decode()


def is_public(address: str) -> bool:
    parsed = ipaddress.ip_address(address)
    return (getattr(parsed, "ipv4_mapped", None) or parsed).is_global


class Hosts:
    """A name allows that host, wherever it is. A pattern with * allows only those at public addresses."""

    def __init__(self, patterns: Iterable[str], key: str | None = None) -> None:
        self.named, self.endings = set[Place](), set[Place]()
        for pattern in patterns:
            if not (found := _PATTERN.fullmatch(pattern.lower())):
                cause = f"'{pattern}' is not a host, such as example.com, *.example.com, localhost:8000 or *"
                raise InputError(f"{key}: {cause}.") if key else ValueError(cause)
            own = self.endings if pattern.startswith("*") else self.named
            own.update(
                (_name(found[1].lstrip("*")), port) for port in ([int(found[2])] if found[2] else PORTS.values())
            )

    def add(self, url: str) -> None:
        """At a usual port, a site has both, and its name with and without www."""
        if where := place(url):
            host, port = where
            names = {host, host.removeprefix("www.") if host.startswith("www.") else f"www.{host}"}
            self.named |= (
                {(name, each) for name in names for each in PORTS.values()} if port in PORTS.values() else {where}
            )

    def names(self, where: Place | None) -> bool:
        return where in self.named

    def allows(self, where: Place | None) -> bool:
        return self.names(where) or any(
            where and where[0].endswith(end) and where[1] == port for end, port in self.endings
        )


def wait_for_turn(host: str, rate: float) -> float:
    """Book a page load. Returns the seconds until it may start."""
    now = time.monotonic()
    start = max(now, _next_load.get(host, now))
    _next_load[host] = start + 1 / rate
    return start - now
