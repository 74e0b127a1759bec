"""Which addresses a page may make the renderer reach."""

from ipaddress import IPv4Address, IPv6Address, ip_address, ip_network

_NAT64 = ip_network("64:ff9b::/96")
_GLOBAL_UNICAST_V6 = ip_network("2000::/3")
_PROTOCOL_ASSIGNMENTS = ip_network("192.0.0.0/24")


def is_public_address(text: str) -> bool:
    """False for loopback, private, link-local, shared, reserved and multicast addresses."""
    address = ip_address(text)
    if isinstance(address, IPv6Address):
        # These spellings carry an IPv4 address, and lead to it.
        carried = address.ipv4_mapped or address.sixtofour
        if address in _NAT64:
            carried = IPv4Address(int(address) & 0xFFFFFFFF)
        if carried is None:
            return address in _GLOBAL_UNICAST_V6 and address.is_global
        address = carried
    return address.is_global and not address.is_multicast and address not in _PROTOCOL_ASSIGNMENTS
