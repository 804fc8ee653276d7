"""The hosts that an episode may reach, and the SOCKS5 proxy that is a window's only way out.

Playwright's interception sees neither redirects nor WebSockets, and a name may resolve to any address. So the proxy
checks the host of each connection as it is made.
"""

import asyncio
import ipaddress
import re
import socket
from collections.abc import Iterable
from contextlib import closing, suppress
from urllib.parse import urlsplit

Endpoint = tuple[str, int]  # a host and a port
WEB_PORTS = {"http": 80, "https": 443}
HOST_PATTERN = re.compile(r"(\*|(?:\*\.)?[\w-]+(?:\.[\w-]+)*|\[[\da-f:]+\])(?::(\d{1,5}))?")
SOCKS_GRANTED, SOCKS_REFUSED = (bytes([5, code, 0, 1, 0, 0, 0, 0, 0, 0]) for code in (0, 2))


def endpoint_of(url: str) -> Endpoint | None:
    """Return the host and port of an http or https address, or None for any other text."""
    with suppress(ValueError):
        parts = urlsplit(url)
        if parts.scheme in WEB_PORTS and parts.hostname and "\\" not in parts.netloc:  # a browser reads \ as /
            return _normalised(parts.hostname), parts.port or WEB_PORTS[parts.scheme]
    return None


def _normalised(host: str) -> str:
    host = host.lower().strip("[]").removesuffix(".")
    return host if host.isascii() else host.encode("idna").decode()


def is_public(address: str) -> bool:
    parsed = ipaddress.ip_address(address)
    return (getattr(parsed, "ipv4_mapped", None) or parsed).is_global


class Hosts:
    """An allow-list. A named host may be at any IP address, but one that matches a * must be at a public address."""

    def __init__(self, patterns: Iterable[str] = (), urls: Iterable[str] = ()) -> None:
        """Allow the patterns, and the sites of the addresses. Raise ValueError at a pattern that is not valid."""
        self.named, self.suffixes = set[Endpoint](), set[Endpoint]()
        for pattern in patterns:
            if not (match := HOST_PATTERN.fullmatch(pattern.lower())):
                raise ValueError(f"'{pattern}' is not a host, such as example.com, *.example.com, localhost:8000 or *")
            ports = [int(match[2])] if match[2] else WEB_PORTS.values()
            endpoints = self.suffixes if pattern.startswith("*") else self.named
            endpoints.update((_normalised(match[1].lstrip("*")), port) for port in ports)
        for host, port in filter(None, map(endpoint_of, urls)):
            self.named.add((host, port))
            if port in WEB_PORTS.values():  # such a site has both ports, and its name with and without www
                twin = host.removeprefix("www.") if host.startswith("www.") else f"www.{host}"
                self.named.update((name, each) for name in (host, twin) for each in WEB_PORTS.values())

    def allows(self, endpoint: Endpoint | None) -> bool:
        if endpoint is None:
            return False
        host, port = endpoint
        return endpoint in self.named or any(host.endswith(end) and port == each for end, each in self.suffixes)


class Proxy:
    def __init__(self, hosts: Hosts) -> None:
        self.hosts, self._clients = hosts, set[asyncio.StreamWriter]()

    async def open(self) -> int:
        """Start listening on a free local port, and return that port."""
        self._server = await asyncio.start_server(self._serve, "127.0.0.1", 0)
        return int(self._server.sockets[0].getsockname()[1])

    def close(self) -> None:
        self._server.close()
        for writer in self._clients:
            writer.close()

    async def _serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._clients.add(writer)
        with suppress(OSError, EOFError, ValueError, asyncio.CancelledError):
            _, method_count = await reader.readexactly(2)
            await reader.readexactly(method_count)
            writer.write(b"\x05\x00")  # no authentication is needed
            header = await reader.readexactly(5)
            if header[:4] == b"\x05\x01\x00\x03":  # "connect to a host by name", which is all that Chromium asks
                host = (await reader.readexactly(header[4])).decode().lower().removesuffix(".")
                remote = await self._connect((host, int.from_bytes(await reader.readexactly(2))))
                writer.write(SOCKS_GRANTED if remote else SOCKS_REFUSED)
                if remote:
                    await asyncio.gather(_relay(reader, remote[1]), _relay(remote[0], writer))
        self._clients.discard(writer)
        writer.close()

    async def _connect(self, endpoint: Endpoint) -> tuple[asyncio.StreamReader, asyncio.StreamWriter] | None:
        """Connect to the very IP address that was checked, since a second look-up of the name might give another."""
        if not self.hosts.allows(endpoint):
            return None
        with suppress(OSError):
            for *_, address in await asyncio.get_running_loop().getaddrinfo(*endpoint, type=socket.SOCK_STREAM):
                with suppress(OSError):
                    if endpoint in self.hosts.named or is_public(str(address[0])):
                        return await asyncio.open_connection(str(address[0]), endpoint[1])
        return None


async def _relay(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    with closing(writer), suppress(OSError):
        while data := await reader.read(2**16):
            writer.write(data)
            await writer.drain()
