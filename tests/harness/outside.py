"""What jobs talk to, all on loopback: a second database, a mail server and a web server."""

import socket
import threading
from collections import defaultdict
from contextlib import ExitStack, contextmanager
from email import message_from_bytes, policy
from hashlib import md5
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import count
from typing import NamedTuple

import psycopg
from aiosmtpd.controller import Controller

SECRET = "whsec_c2VjcmV0LW9mLXRoZS10ZXN0cw=="
RECIPIENT = "ops@example.org"

_numbers = count(1)


class Request(NamedTuple):
    path: str
    headers: dict
    body: bytes


class Outside:
    def __init__(self, database_url, folder):
        self.database_url, self.folder = database_url, folder
        self.mails, self.requests = [], []
        # By path: the body, a status and headers, or a function that returns either.
        # Each of `mishaps` is the status of one request, in turn. For an email address, it is a reply to RCPT.
        self.pages, self.mishaps = {}, defaultdict(list)

    @classmethod
    @contextmanager
    def running(cls, servers, folder):
        outside = cls(servers.postgres.fresh_database(f"outside_{next(_numbers)}"), folder)
        with ExitStack() as exits:
            outside.url = exits.enter_context(outside.also_at("127.0.0.1"))
            outside.mail_port = exits.enter_context(outside.mail_server())
            yield outside

    @contextmanager
    def mail_server(self, **options):
        """Take mail on a new port, with these options of aiosmtpd."""
        with socket.create_server(("127.0.0.1", 0)) as free:
            port = free.getsockname()[1]
        mail = Controller(self, "127.0.0.1", port, server_hostname="localhost", ready_timeout=60, **options)
        mail.start()
        try:
            yield port
        finally:
            mail.stop()

    @contextmanager
    def also_at(self, host):
        """Serve the pages on this loopback address."""
        with ThreadingHTTPServer((host, 0), _Handler) as web:
            web.outside = self
            threading.Thread(target=web.serve_forever, args=[0.05], daemon=True).start()
            try:
                yield f"http://{host}:{web.server_port}"
            finally:
                web.shutdown()

    @property
    def settings(self):
        """For a Site."""
        mail = {"host": "127.0.0.1", "port": self.mail_port, "security": "none", "sender": "rowmill@example.org"}
        return {
            "connections": {"shop": {"url": self.database_url}, "depot": {"url": self.database_url, "writable": True}},
            "endpoints": {"pager": {"url": f"{self.url}/pager", "secret_env": "PAGER_SECRET"}},
            "smtp": mail | {"recipients": [RECIPIENT]},
            "export_folder": str(self.folder),
            "fetch_allow": ["127.0.0.1/32"],
            "env": {"PAGER_SECRET": SECRET},
        }

    async def handle_RCPT(self, server, session, envelope, address, options):
        if self.mishaps[address]:
            return self.mishaps[address].pop(0)
        envelope.rcpt_tos.append(address)
        return "250 OK"

    async def handle_DATA(self, server, session, envelope):
        mail = message_from_bytes(envelope.content, policy=policy.default)
        mail["Delivered-To"] = ", ".join(envelope.rcpt_tos)
        self.mails.append(mail)
        return "250 OK"

    def mails_about(self, flow):
        return [mail for mail in self.mails if flow.name in mail["Subject"]]

    def hooks_about(self, flow):
        return [request for request in self.requests if f'"{flow.name}"'.encode() in request.body]

    def sql(self, statement):
        with psycopg.connect(self.database_url) as connection:
            cursor = connection.execute(statement)
            return cursor.fetchall() if cursor.description else None

    def publish(self, path, text):
        self.pages[path] = text.encode()
        return self.url + path


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        outside, headers = self.server.outside, {name.lower(): value for name, value in self.headers.items()}
        outside.requests.append(Request(self.path, headers, self.rfile.read(int(headers.get("content-length", 0)))))
        page = outside.pages.get(self.path, (404 if self.command == "GET" else 204, {}))
        if callable(page):
            page = page()
        if outside.mishaps[self.path]:
            return self._reply(outside.mishaps[self.path].pop(0), {})
        if isinstance(page, tuple):
            return self._reply(*page)
        etag = f'"{md5(page).hexdigest()}"'
        return self._reply(304, {}) if headers.get("if-none-match") == etag else self._reply(200, {"etag": etag}, page)

    do_POST = do_GET

    def _reply(self, status, headers, body=b""):
        self.send_response(status)
        for name, value in (headers | {"content-length": len(body)}).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass
