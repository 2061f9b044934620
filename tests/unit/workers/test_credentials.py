"""Keys from a command, and extra headers, as a server on loopback receives them."""

import asyncio
import json
import sys
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from registry.errors import Invalid
from registry.providers.dialects import dialect_of
from registry.providers.faults import Fault
from registry.providers.pricing import Cost
from registry.settings.providers import Provider
from registry.transforms.per_row.destinations import HttpDestination
from workers.backends import credentials
from workers.backends.http import ProviderClient

REPLY = {"choices": [{"message": {"content": "{}"}, "finish_reason": "stop"}], "content": []}
TOKEN = "eyJhbGciOiJub25lIn0.eyJzdWIiOiIxIn0.c2ln"


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        self.rfile.read(int(self.headers["content-length"]))
        self.server.seen.append(self.headers)
        is_refused = self.headers["authorization"] in self.server.refused
        body = json.dumps({"error": {"message": str(self.headers)}} if is_refused else REPLY).encode()
        self.send_response(401 if is_refused else 200)
        self.send_header("content-length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


@pytest.fixture
def server():
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as running:
        running.seen, running.refused, running.url = [], set(), f"http://127.0.0.1:{running.server_port}"
        threading.Thread(target=running.serve_forever, args=(0.01,)).start()
        yield running
        running.shutdown()


def call(server, *steps, **fields):
    """Run each step, which is a number of simultaneous calls or a function, and return the calls' results."""

    async def run():
        provider = Provider.parse({"base_url": server.url} | fields)
        client, results = ProviderClient(provider), []
        to = HttpDestination("p", server.url, lambda _: 10_000, dialect_of(provider).read_response)
        for step in steps or [1]:
            if callable(step):
                step()
            else:
                results += await asyncio.gather(*(client.post(to, b"{}", Cost()) for _ in range(step)))
        await client.close()
        return results

    return asyncio.run(run())


@pytest.fixture
def counter(tmp_path):
    """A command that prints token1, then token2, and so on."""
    return ["sh", "-c", 'echo >> "$0"; echo token$(wc -l < "$0")', str(tmp_path / "runs")]


def test_a_command_runs_once_for_many_calls(server, counter):
    call(server, 4, 4, api_key_command=counter)
    assert [headers["authorization"] for headers in server.seen] == ["Bearer token1"] * 8


def test_a_token_is_renewed_before_it_expires(server, counter, monkeypatch):
    monkeypatch.setattr(credentials, "_TOKEN_SECONDS", 0)
    call(server, 1, 1, api_key_command=counter)
    assert [headers["authorization"] for headers in server.seen] == ["Bearer token1", "Bearer token2"]


def test_a_token_that_is_refused_is_renewed_once_and_no_call_fails(server, counter, monkeypatch):
    monkeypatch.setattr(credentials, "_RERUN_SECONDS", 0.05)

    def expire():
        server.refused.add("Bearer token1")
        time.sleep(0.05)

    results = call(server, 1, expire, 4, api_key_command=counter)
    assert not any(isinstance(result, Fault) for result in results)
    assert {headers["authorization"] for headers in server.seen} == {"Bearer token1", "Bearer token2"}


@pytest.mark.parametrize(
    ("api", "key", "header", "value"),
    [
        ("azure", TOKEN, "authorization", f"Bearer {TOKEN}"),
        ("azure", "from-a-vault", "api-key", "from-a-vault"),
        ("anthropic", TOKEN, "authorization", f"Bearer {TOKEN}"),
        ("anthropic", "from-a-vault", "x-api-key", "from-a-vault"),
    ],
)
def test_an_access_token_and_a_key_each_go_in_their_own_header(server, api, key, header, value):
    call(server, api=api, api_key_command=f"echo {key}", api_key_env="UNUSED_BESIDE_A_COMMAND")
    assert [(name.lower(), text) for name, text in server.seen[0].items() if key in text] == [(header, value)]


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("no-such-program --flag", "cannot start no-such-program"),
        ([sys.executable, "-c", "exit('the secret')"], "ended with the status 1"),
        ("echo the secret", "must print the key and nothing else"),
        ("true", "must print the key and nothing else"),
    ],
)
def test_a_command_that_gives_no_key_is_a_set_up_fault_that_repeats_no_output(server, command, cause):
    (fault,) = call(server, api_key_command=command)
    assert (fault.kind, fault.sent, server.seen) == ("setup", False, [])
    assert cause in str(fault) and "secret" not in str(fault)


def test_headers_are_sent_and_their_secrets_stay_out_of_messages(server, monkeypatch):
    monkeypatch.setenv("GATEWAY_KEY", "hidden-value")
    server.refused.add(None)
    (fault,) = call(server, headers={"X-Team": "data", "X-Gateway-Key": {"env": "GATEWAY_KEY"}})
    assert (server.seen[0]["x-team"], server.seen[0]["x-gateway-key"]) == ("data", "hidden-value")
    assert "x-gateway-key: [key]" in fault.message.lower() and len(server.seen) == 1


def test_a_header_whose_variable_is_missing_is_named(server):
    (fault,) = call(server, headers={"X-Gateway-Key": {"env": "ROWMILL_TEST_UNSET"}})
    assert fault.summary == "ROWMILL_TEST_UNSET is not set on the worker"


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"headers": {"X-A": "one\r\nX-B: two"}}, "one line of ASCII"),
        ({"headers": {"X A": "1"}}, "only letters"),
        ({"headers": {"Host": "elsewhere"}}, "set by Rowmill"),
        ({"headers": {"X-A": {"variable": "NAME"}}}, "text, or"),
        ({"api_key_command": "echo 'open"}, "closing quotation"),
    ],
)
def test_bad_settings_are_refused(fields, cause):
    with pytest.raises(Invalid, match=cause) as refused:
        Provider.parse({"base_url": "http://127.0.0.1:1"} | fields)
    assert len(refused.value.problems) == 1
