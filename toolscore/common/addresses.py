"""Parsing host names and IP addresses, and telling public addresses from private ones."""

import ipaddress
import re
from typing import NamedTuple, TypeAlias

Address: TypeAlias = ipaddress.IPv4Address | ipaddress.IPv6Address

_NAT64 = ipaddress.ip_network("64:ff9b::/96")
_GLOBAL_UNICAST = ipaddress.ip_network("2000::/3")
# Older Pythons call the first global; the second is the address at which Azure's machines reach their host.
_ALSO_PRIVATE = [ipaddress.ip_network(each) for each in ("192.0.0.0/24", "168.63.129.16/32")]
_PATTERN = re.compile(r"(?P<host>\[[0-9a-f:.]+\]|(?:\*\.)?[\w.-]+)(?::(?P<port>\d{1,5}|\*))?")


def parse_address(host: str) -> Address | None:
    try:
        return ipaddress.ip_address(host.strip("[]"))
    except ValueError:
        return None


def is_loopback(host: str) -> bool:
    address = parse_address(host)
    return address.is_loopback if address else host.lower().rstrip(".") == "localhost"


def unwrapped(address: Address) -> Address:
    """The IPv4 address that an IPv6 address maps or tunnels to, or else the address itself."""
    if isinstance(address, ipaddress.IPv4Address):
        return address
    if address in _NAT64:
        return ipaddress.IPv4Address(int(address) & 0xFFFFFFFF)
    return address.ipv4_mapped or address.sixtofour or ipaddress.IPv6Address(int(address))  # without its zone


def is_public(address: Address) -> bool:
    address = unwrapped(address)
    if isinstance(address, ipaddress.IPv6Address):
        return address.is_global and address in _GLOBAL_UNICAST and not address.teredo
    return address.is_global and not address.is_multicast and not any(address in each for each in _ALSO_PRIVATE)


def normal_host(host: str) -> str:
    """The form in which hosts are compared: lower case, IDNA-encoded, and without a final dot."""
    if address := parse_address(host):
        return str(address)
    try:
        return host.rstrip(".").encode("idna").decode().lower()
    except UnicodeError:
        return host.lower()


class HostPattern(NamedTuple):
    """One entry of an allowlist: a host or a wildcard, and the ports that it opens."""

    host: str  # a name, an address, or `*.name`
    ports: tuple[int, ...] | None  # None for any

    def matches(self, host: str, port: int) -> bool:
        is_host = host.endswith(self.host[1:]) if self.is_wildcard else host == self.host
        return is_host and (self.ports is None or port in self.ports)

    @property
    def is_wildcard(self) -> bool:
        return self.host.startswith("*.")


def parse_host_pattern(text: str) -> HostPattern | None:
    """Parse `host:port`, `host:*`, or a host alone, which means ports 80 and 443. Return None if it is invalid."""
    if not (match := _PATTERN.fullmatch(text.strip().lower())):
        return None
    host, port = normal_host(match["host"]), match["port"]
    if port in (None, "*"):
        return HostPattern(host, None if port else (80, 443))
    return HostPattern(host, (int(port),)) if 0 < int(port) < 65536 else None
