"""Rules about host names and addresses."""

import ipaddress


def parse_address(host: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    try:
        return ipaddress.ip_address(host.strip("[]"))
    except ValueError:
        return None


def is_loopback(host: str) -> bool:
    address = parse_address(host)
    return address.is_loopback if address else host.lower().rstrip(".") == "localhost"
