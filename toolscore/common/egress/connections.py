"""Connecting to what the rules allow, directly or through the host's own proxy."""

import asyncio
import base64
import socket
import urllib.request
from dataclasses import dataclass, replace
from urllib.parse import SplitResult, unquote, urlsplit

import psutil

from toolscore.common.addresses import Address, is_loopback, parse_address, unwrapped
from toolscore.common.egress.rules import EgressRules
from toolscore.common.threads import SharedThreadPool

CONNECT_SECONDS = 10.0  # for each address
MAX_ADDRESSES = 4
# The event loop has only four threads for names, and the gateway needs those to reach its own servers.
_RESOLVER = SharedThreadPool("resolver", 64, per_owner=8)


class EgressDenied(Exception):
    """A connection was refused by the rules (status 403), could not be made (502), or is one too many (503)."""

    def __init__(self, status: int, reason: str) -> None:
        super().__init__(reason)
        self.status = status


@dataclass(frozen=True)
class EgressConnection:
    """An open connection to the destination, or to the host's proxy."""

    reader: asyncio.StreamReader
    writer: asyncio.StreamWriter
    proxy_headers: list[tuple[bytes, bytes]] | None = None  # set if the other end is a proxy that awaits a request


@dataclass(frozen=True)
class EgressRoute:
    """How to reach a permitted host: at these addresses, or through a proxy."""

    addresses: list[Address]  # already checked, so the name must not be resolved again
    proxy: SplitResult | None


async def find_route(rules: EgressRules, host: str, port: int, *, tunnel: bool, owner: object = None) -> EgressRoute:
    """Resolve `host`, and check it and its addresses against the rules. Look-ups take turns by `owner`."""
    if reason := rules.refusal(host, port):
        raise EgressDenied(403, reason)
    addresses = await _resolve(host, port, owner)
    proxy = _proxy_for(host, port, tunnel)
    rules = replace(rules, own_addresses=_own_addresses())
    refusals = {address: rules.refusal(host, port, address) for address in addresses}
    permitted = [address for address, reason in refusals.items() if not reason]
    # A proxy looks the name up again, and might take any of its addresses.
    if (reason := next(filter(None, refusals.values()), None)) and (proxy or not permitted):
        raise EgressDenied(403, reason)
    if not addresses and not (proxy and rules.may_leave_to_proxy(host, port)):
        raise EgressDenied(502, f"{host} could not be found")
    return EgressRoute(permitted[:MAX_ADDRESSES], proxy)


async def dial(rules: EgressRules, host: str, port: int, *, tunnel: bool, owner: object = None) -> EgressConnection:
    route = await find_route(rules, host, port, tunnel=tunnel, owner=owner)
    try:
        return await (
            _connect_through_proxy(route.proxy, host, port, tunnel)
            if route.proxy
            else _connect_directly(route.addresses, port)
        )
    except (OSError, EOFError, ValueError, asyncio.LimitOverrunError) as error:
        peer = "the host's proxy" if route.proxy else f"{host}:{port}"
        raise EgressDenied(502, f"{peer} could not be reached ({type(error).__name__})") from None


async def _resolve(host: str, port: int, owner: object) -> list[Address]:
    if address := parse_address(host):
        return [address]
    try:
        found = await _RESOLVER.run(owner, socket.getaddrinfo, host, port, type=socket.SOCK_STREAM)
    except (OSError, ValueError):
        return []
    return list(dict.fromkeys(filter(None, (parse_address(str(each[4][0])) for each in found))))


def _own_addresses() -> frozenset[Address]:
    listed = (parse_address(each.address) for group in psutil.net_if_addrs().values() for each in group)
    return frozenset(unwrapped(each) for each in listed if each)


def _proxy_for(host: str, port: int, tunnel: bool) -> SplitResult | None:
    proxies = urllib.request.getproxies()
    url = proxies.get("https" if tunnel else "http") or proxies.get("all")
    if not url or is_loopback(host) or urllib.request.proxy_bypass(f"{host}:{port}"):
        return None
    proxy = urlsplit(url if "://" in url else f"http://{url}")
    if proxy.scheme not in ("http", "https"):
        raise EgressDenied(502, f"the host's proxy speaks {proxy.scheme}, and only an HTTP proxy can be used")
    return proxy


async def _connect_directly(addresses: list[Address], port: int) -> EgressConnection:
    *others, last = addresses
    for address in others:
        try:
            return await _connect_directly([address], port)
        except OSError:
            continue
    return EgressConnection(*await asyncio.wait_for(asyncio.open_connection(str(last), port), CONNECT_SECONDS))


async def _connect_through_proxy(proxy: SplitResult, host: str, port: int, tunnel: bool) -> EgressConnection:
    is_secure = proxy.scheme == "https"
    headers = []
    if proxy.username:
        credentials = unquote(f"{proxy.username}:{proxy.password or ''}").encode()
        headers.append((b"proxy-authorization", b"Basic " + base64.b64encode(credentials)))
    opening = asyncio.open_connection(proxy.hostname, proxy.port or (443 if is_secure else 80), ssl=is_secure or None)
    reader, writer = await asyncio.wait_for(opening, CONNECT_SECONDS)
    if not tunnel:
        return EgressConnection(reader, writer, headers)
    try:
        target = authority(host, port)
        lines = [b"CONNECT %b HTTP/1.1" % target, b"host: " + target, *map(b": ".join, headers)]
        writer.write(b"\r\n".join(lines) + b"\r\n\r\n")
        head = await asyncio.wait_for(reader.readuntil(b"\r\n\r\n"), 3 * CONNECT_SECONDS)
        if not 200 <= (status := int(head[9:12])) < 300:
            raise EgressDenied(502, f"the host's proxy answered {status} for {host}:{port}")
    except BaseException:
        writer.close()
        raise
    return EgressConnection(reader, writer)


def authority(host: str, port: int) -> bytes:
    return (f"[{host}]:{port}" if ":" in host else f"{host}:{port}").encode()
