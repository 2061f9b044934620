"""Downloads from an address that a declaration names, and refuses addresses inside the operator's own network."""

import socket
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from ipaddress import IPv4Address, IPv4Network, IPv6Address, IPv6Network, ip_address

import httpx

from registry.errors import SafeError, Unreachable
from registry.settings import network

_REDIRECTS = 5
_TIMEOUT = httpx.Timeout(30, connect=10)
# The last four bytes of such an address are an IPv4 address, which a gateway reaches on the sender's behalf.
_NAT64 = IPv6Network("64:ff9b::/96")
TRANSIENT_STATUSES = (408, 425, 429, 500, 502, 503, 504)

Networks = Sequence[IPv4Network | IPv6Network]


def is_permitted(address: IPv4Address | IPv6Address, allowed: Networks) -> bool:
    """Whether the address is public, or lies in one of the networks that the operator allows."""
    if isinstance(address, IPv6Address):
        address = (
            address.ipv4_mapped
            or address.sixtofour
            or (IPv4Address(address.packed[-4:]) if address in _NAT64 else address)
        )
    return (address.is_global and not address.is_multicast) or any(address in network for network in allowed)


def _addresses(url: httpx.URL, allowed: Networks) -> list[str]:
    """Resolve the URL's host. Raises RowmillError if any of its addresses is not permitted."""
    if url.scheme not in ("http", "https") or not url.host:
        raise SafeError("the address should start with http:// or https://")
    if url.port is not None and not 0 < url.port < 2**16:
        raise SafeError("the address has a port outside 1 to 65535")
    try:
        resolved = socket.getaddrinfo(url.raw_host, url.port, type=socket.SOCK_STREAM)
    except (OSError, UnicodeError):
        raise Unreachable(f"{url.host} cannot be resolved") from None
    addresses = list(dict.fromkeys(str(socket_address[0]) for *_, socket_address in resolved))
    if refused := [address for address in addresses if not is_permitted(ip_address(address), allowed)]:
        raise SafeError(
            f"{url.host} is at {refused[0]}, a private or link-local address; the setting fetch_allow can permit it"
        )
    return addresses


def _send(client: httpx.Client, url: httpx.URL, headers: Mapping[str, str], allowed: Networks) -> httpx.Response:
    """Send the request to an address that was checked, because the name may resolve differently a moment later."""

    def send_to(address: str) -> httpx.Response:
        with_host = {**headers, "host": url.netloc.decode()}
        request = client.build_request(
            "GET", url.copy_with(host=address), headers=with_host, extensions={"sni_hostname": url.raw_host.decode()}
        )
        return client.send(request, stream=True)

    *others, last = _addresses(url, allowed)
    for address in others:
        with suppress(httpx.ConnectError, httpx.ConnectTimeout):
            return send_to(address)
    return send_to(last)


def _send_by_proxy(
    client: httpx.Client, url: httpx.URL, headers: Mapping[str, str], allowed: Networks
) -> httpx.Response:
    """Send the request by its host's name, which the proxy resolves and may have rules for.

    Behind a proxy, public names often cannot be resolved. The proxy alone then decides what may be reached.
    """
    with suppress(Unreachable):
        _addresses(url, allowed)
    return client.send(client.build_request("GET", url, headers=headers), stream=True)


def _client(proxy: str | None) -> httpx.Client:
    """Return a client that takes the proxy and the certificates from the environment, but no password from .netrc."""
    try:
        return httpx.Client(timeout=_TIMEOUT, trust_env=False, proxy=proxy, verify=httpx.create_ssl_context())
    except OSError:
        raise SafeError("SSL_CERT_FILE does not name a readable file of certificates") from None
    except (ValueError, ImportError, httpx.InvalidURL):
        # The error would repeat the proxy's address, which may hold a password.
        raise SafeError("the proxy in the environment should be an http:// or https:// address") from None


@contextmanager
def get(address: str, headers: Mapping[str, str], allowed: Networks) -> Iterator[httpx.Response]:
    """Follow redirects, and yield a reply of 200 or 304 whose body is still unread. Raises RowmillError."""
    try:
        url = httpx.URL(address)
        for _ in range(_REDIRECTS + 1):
            proxy = network.proxy_for(url.scheme, url.netloc.decode())
            # A TLS connection is verified for one host name, so each redirect gets a new client.
            with _client(proxy) as client:
                send = _send_by_proxy if proxy else _send
                response = send(client, url, headers, allowed)
                if response.status_code in (200, 304):
                    yield response
                    return
            if response.status_code == httpx.codes.PROXY_AUTHENTICATION_REQUIRED:
                raise SafeError(f"the download failed: {network.PROXY_REFUSAL}")
            if not response.has_redirect_location:
                raise (Unreachable if response.status_code in TRANSIENT_STATUSES else SafeError)(
                    f"{url.host} answers HTTP {response.status_code}"
                )
            url = url.join(response.headers["location"])
    except httpx.TransportError as error:
        if problem := network.setup_problem(str(error)):
            raise SafeError(f"the download failed: {problem}") from None
        raise Unreachable("the download failed", str(error) or type(error).__name__) from None
    except (httpx.HTTPError, httpx.InvalidURL) as error:
        raise SafeError("the download failed", str(error)) from None
    raise SafeError(f"the address redirects more than {_REDIRECTS} times")
