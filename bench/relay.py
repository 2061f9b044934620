"""A process that passes TCP on to a loopback port: from another address of this machine, or from TLS."""

import asyncio
import ssl
import sys
from urllib.parse import urlsplit

import uvloop

from tests.harness import until
from tests.harness.sites import free_ports
from tests.system.programs import is_listening


def relayed(site, url, host="127.0.0.1", certificate=None):
    """The same URL through a relay, which ends with the site."""
    (port,), parts = free_ports(1), urlsplit(url)
    site.spawn(sys.executable, "-m", "bench.relay", host, str(port), str(parts.port), *filter(None, [certificate]))
    until(lambda: is_listening(port))
    return url.replace(f"127.0.0.1:{parts.port}", f"{host}:{port}").replace(
        "http:", "https:" if certificate else "http:"
    )


class _End(asyncio.Protocol):
    def __init__(self, other=None):
        self.other, self.early = other, []

    def connection_made(self, transport):
        self.transport = transport
        if self.other:
            self.other.other = self
            transport.writelines(self.other.early)
        else:
            loop = asyncio.get_running_loop()
            self.dialling = loop.create_task(loop.create_connection(lambda: _End(self), "127.0.0.1", int(sys.argv[3])))

    def data_received(self, data):
        (self.other.transport.write if self.other else self.early.append)(data)

    def connection_lost(self, _):
        if self.other:
            self.other.transport.close()


async def _serve(host, port, _, certificate=None):
    if context := certificate and ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER):
        context.load_cert_chain(certificate)
    await asyncio.get_running_loop().create_server(
        _End, list({host, "127.0.0.1"}), int(port), ssl=context, backlog=4096
    )
    await asyncio.Event().wait()


if __name__ == "__main__":
    uvloop.run(_serve(*sys.argv[1:]))
