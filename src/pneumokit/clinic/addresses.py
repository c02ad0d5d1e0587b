"""Which addresses stay on this machine."""

from ipaddress import IPv4Address, IPv6Address, ip_address


def as_address(host: str) -> IPv4Address | IPv6Address | None:
    """The IP address that `host` spells, or None for a name. No name is looked up."""
    try:
        address = ip_address(host)
    except ValueError:
        return None
    return getattr(address, "ipv4_mapped", None) or address


def is_loopback(host: str) -> bool:
    """Whether `host` is `localhost` or a loopback address."""
    return host.lower() == "localhost" or getattr(as_address(host), "is_loopback", False)
