"""Decides which IP addresses outbound connections may use, to prevent SSRF."""

from collections.abc import Iterable
from ipaddress import IPv4Address, IPv4Network, IPv6Address, IPv6Network, ip_address, ip_network

IPNetwork = IPv4Network | IPv6Network

# `is_global` accepts these, although each can route to a private host.
_NON_PUBLIC_NETWORKS = tuple(
    ip_network(network)
    for network in (
        "192.0.0.0/24",  # protocol assignments
        "192.88.99.0/24",  # 6to4 relays
        "2002::/16",  # 6to4
        "3fff::/20",  # documentation
    )
)
# Leaves out NAT64, site-local and IPv4-compatible addresses.
_GLOBAL_UNICAST = ip_network("2000::/3")


def is_address_allowed(host: str, allowed_networks: Iterable[IPNetwork]) -> bool:
    """Return whether the IP address `host` is public or within `allowed_networks`."""
    address = ip_address(host)
    if isinstance(address, IPv6Address) and address.ipv4_mapped:
        address = address.ipv4_mapped
    return any(address in network for network in allowed_networks) or _is_public(address)


def _is_public(address: IPv4Address | IPv6Address) -> bool:
    if address.version == 6 and address not in _GLOBAL_UNICAST:
        return False
    if not address.is_global or address.is_multicast:
        return False
    return not any(address in network for network in _NON_PUBLIC_NETWORKS)
