"""A company's network on loopback: a private certificate authority, servers behind TLS, and a proxy."""

import select
import socket
import ssl
import subprocess
import threading
from base64 import b64encode
from contextlib import contextmanager, suppress
from socketserver import BaseRequestHandler, ThreadingTCPServer
from urllib.parse import urlsplit

PROXY_USER = "ann:proxy-secret"


class Authority:
    """A certificate authority, and a certificate that it has signed for `localhost` and `files.test`."""

    def __init__(self, folder):
        new_key = ["openssl", "req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes"]
        for options in (
            "-subj /CN=authority -keyout ca.key -out ca.pem -addext keyUsage=keyCertSign",
            "-subj /CN=localhost -keyout server.key -out server.pem -CA ca.pem -CAkey ca.key"
            " -addext basicConstraints=CA:FALSE -addext subjectAltName=DNS:localhost,DNS:files.test",
        ):
            subprocess.run([*new_key, *options.split()], cwd=folder, check=True, capture_output=True)
        self.file = str(folder / "ca.pem")
        self.context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        self.context.load_cert_chain(folder / "server.pem", folder / "server.key")

    @contextmanager
    def in_front_of(self, url):
        """Serve a plain HTTP server through TLS, and yield the address."""

        def serve(client):
            with self.context.wrap_socket(client, server_side=True) as secured:
                _relay(secured, urlsplit(url).port)

        with _listening(serve) as port:
            yield f"https://localhost:{port}"


class Proxy:
    """An HTTP proxy that wants a password. It takes every host for this machine."""

    def __init__(self):
        # The method and the target of each request that was let through.
        self.requests = []

    @classmethod
    @contextmanager
    def running(cls):
        proxy = cls()
        with _listening(proxy._serve) as port:
            proxy.url, proxy.anonymous_url = f"http://{PROXY_USER}@127.0.0.1:{port}", f"http://127.0.0.1:{port}"
            yield proxy

    def _serve(self, client):
        received = b""
        while b"\r\n\r\n" not in received and (data := client.recv(65_536)):
            received += data
        if b64encode(PROXY_USER.encode()) not in received:
            client.sendall(b"HTTP/1.1 407 Proxy Authentication Required\r\ncontent-length: 0\r\n\r\n")
            # Closing with a body still unread would reset the connection.
            client.shutdown(socket.SHUT_WR)
            while client.recv(65_536):
                pass
            return
        method, target = (word.decode() for word in received.split()[:2])
        self.requests.append((method, target))
        if method == "CONNECT":
            client.sendall(b"HTTP/1.1 200 OK\r\n\r\n")
            _relay(client, int(target.rpartition(":")[2]))
        else:
            address = urlsplit(target)
            _relay(client, address.port, received.replace(f"http://{address.netloc}".encode(), b"", 1))


@contextmanager
def _listening(serve):
    class Handler(BaseRequestHandler):
        def handle(self):
            # A client that distrusts the certificate breaks off the handshake.
            with suppress(OSError):
                serve(self.request)

    with ThreadingTCPServer(("127.0.0.1", 0), Handler) as server:
        server.daemon_threads = True
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        try:
            yield server.server_address[1]
        finally:
            server.shutdown()


def _relay(client, port, first=b""):
    with socket.create_connection(("127.0.0.1", port)) as server:
        server.sendall(first)
        while True:
            for source in select.select([client, server], [], [])[0]:
                # A TLS record is smaller than this, so no bytes stay behind where select would not see them.
                if not (data := source.recv(65_536)):
                    return
                (server if source is client else client).sendall(data)
