"""Which connections may leave a sandbox. This module only decides, and does no I/O."""

from dataclasses import dataclass
from typing import Any

from toolscore.common.addresses import Address, HostPattern, is_loopback, is_public, parse_address, unwrapped


@dataclass(frozen=True)
class EgressRules:
    """A sandbox's network mode and allowed hosts."""

    network: str = "public"
    allowed: tuple[HostPattern, ...] = ()
    indexes: tuple[HostPattern, ...] = ()  # where the host gets its packages
    own_addresses: frozenset[Address] = frozenset()  # this machine's
    gateway_ports: frozenset[int] = frozenset()

    def encode(self) -> dict[str, Any]:
        """The rules as JSON, for a built-in server that makes its own connections and finds the local addresses."""
        return {"network": self.network, "allowed": self.allowed, "gatewayPorts": sorted(self.gateway_ports)}

    @classmethod
    def decode(cls, given: dict[str, Any] | None) -> "EgressRules":
        if given is None:
            return cls()
        allowed = tuple(HostPattern(host, ports and tuple(ports)) for host, ports in given["allowed"])
        return cls(given["network"], allowed, gateway_ports=frozenset(given["gatewayPorts"]))

    def refusal(self, host: str, port: int, address: Address | None = None) -> str | None:
        """The reason why this connection is refused, or None if it is allowed.

        Ask first without an `address`, because a DNS lookup could itself carry data out. Then ask for each address.
        """
        place = f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
        if self.network == "none":
            return 'this sandbox has no network ("network": "none")'
        if self.network == "allowlist" and not any(each.matches(host, port) for each in self.allowed):
            return f"{place} is not in sandbox.allowHosts"
        if address is None:
            return None
        address = unwrapped(address)
        is_local = address.is_loopback or address.is_unspecified or address in self.own_addresses
        if is_local and port in self.gateway_ports:
            return f"{place} is the gateway itself"
        if is_public(address) and not is_local:
            return None
        # A wildcard opens no private address: whoever owns one name under it could point that anywhere.
        if any(each.matches(name, port) for each in self._named for name in (host, str(address))):
            return None
        return f"{place} is a private or local address, and is not in sandbox.allowHosts"

    def may_leave_to_proxy(self, host: str, port: int) -> bool:
        """Whether a name that does not resolve here may be passed to the host's proxy."""
        is_intranet = "." not in host or host.endswith((".localhost", ".local", ".internal", ".lan", ".home.arpa"))
        return not is_intranet or any(each.matches(host, port) for each in self._named)

    @property
    def forwarded(self) -> dict[int, str]:
        """The ports of the host's loopback that also appear on a sandbox's own."""
        local = [each for each in self._named if is_loopback(each.host) and self.network != "none"]
        return {
            port: each.host
            for each in local
            for port in each.ports or ()
            if not self.refusal(each.host, port, parse_address("127.0.0.1"))
        }

    @property
    def _named(self) -> list[HostPattern]:
        return [each for each in (*self.allowed, *self.indexes) if not each.is_wildcard]
