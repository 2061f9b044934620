import json
import re
import resource
import signal
import socket
import subprocess
import sys
from contextlib import ExitStack
from urllib.parse import urlsplit

import psutil
import pytest

from rowmill.testing.simulator import Simulator, running
from tests.simulator.caller import ECHO, strict, until, user

CHUNKED = b"POST /v1/chat/completions HTTP/1.1\r\ntransfer-encoding: chunked\r\n\r\n"


def connection_to(sim):
    return socket.create_connection(("127.0.0.1", urlsplit(sim.url).port), timeout=30)


def raw_request(model, prompt, connection="keep-alive"):
    body = json.dumps({"model": model, "messages": [user(prompt)], "response_format": strict(ECHO)})
    head = f"POST /v1/chat/completions HTTP/1.1\r\nConnection: {connection}\r\nContent-Length: {len(body)}"
    return f"{head}\r\n\r\n{body}".encode()


def read_to_end(connection):
    with connection.makefile("rb") as stream:
        return stream.read()


def test_pipelined_requests_are_answered_in_order_however_they_are_split(sim, model):
    sim.configure(model, rules=[{"contains": "first", "latency_ms": 20}])
    stream = raw_request(model, "first") + raw_request(model, "second") + raw_request(model, "third", "close")
    with connection_to(sim) as connection:
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        for start in range(0, len(stream), 7):
            connection.sendall(stream[start : start + 7])
        assert re.findall(rb"first|second|third", read_to_end(connection)) == [b"first", b"second", b"third"]


def test_a_body_may_come_in_chunks_however_they_are_split(sim, model):
    body = raw_request(model, "first").partition(b"\r\n\r\n")[2]
    chunks = b"a;note=1\r\n%b\r\n%X\r\n%b\r\n0\r\n" % (body[:10], len(body) - 10, body[10:])
    stream = CHUNKED + chunks + b"\r\n" + CHUNKED + chunks + b"trailer: 1\r\n\r\n" + raw_request(model, "last", "close")
    with connection_to(sim) as connection:
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        for start in range(0, len(stream), 3):
            connection.sendall(stream[start : start + 3])
        assert re.findall(rb"first|last", read_to_end(connection)) == [b"first", b"first", b"last"]


def test_a_large_body_arrives_whole(caller):
    assert caller.ask("é" * 500_000).answer == {"echo": "é" * 500_000}


@pytest.mark.parametrize(
    ("request_bytes", "status"),
    [
        (b"nonsense\r\n\r\n", 400),
        (b"GET /elsewhere HTTP/1.0\r\n\r\n", 404),
        (b"POST /v1/messages HTTP/1.0\r\ncontent-length: 2\r\n\r\n{\xff", 400),
        (b"POST /v1/messages HTTP/1.1\r\ntransfer-encoding: gzip\r\n\r\n", 411),
        (CHUNKED + b"-1\r\n", 400),
        (CHUNKED + b"1\r\nabc\r\n", 400),
        (CHUNKED + b"fffffff\r\n", 413),
        (b"POST /v1/files HTTP/1.1\r\ncontent-length: 211000000\r\n\r\n", 413),
        (b"POST /v1/files HTTP/1.0\r\ncontent-length: 2\r\n\r\n{}", 400),
        (b"POST /v1/messages/batches HTTP/1.1\r\ncontent-length: 269000000\r\n\r\n", 413),
        (b"GET /v1/messages/batches HTTP/1.0\r\n\r\n", 400),
        (b"POST /v1/messages HTTP/1.1\r\ncontent-length: 99999999\r\n\r\n", 413),
    ],
)
def test_a_malformed_request_gets_an_error(sim, request_bytes, status):
    with connection_to(sim) as connection:
        connection.sendall(request_bytes)
        assert read_to_end(connection).startswith(b"HTTP/1.1 %d " % status)


def test_thousands_of_calls_can_be_in_flight_under_a_low_inherited_file_limit():
    calls = 3200
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    with ExitStack() as stack:
        stack.callback(resource.setrlimit, resource.RLIMIT_NOFILE, limits)
        resource.setrlimit(resource.RLIMIT_NOFILE, (1024, limits[1]))
        sim = stack.enter_context(running())
        resource.setrlimit(resource.RLIMIT_NOFILE, (calls + 1024, limits[1]))
        sim.configure("m", rules=[{"fault": "hold"}])
        connections = [stack.enter_context(connection_to(sim)) for _ in range(calls)]
        for number, connection in enumerate(connections):
            connection.sendall(raw_request("m", f"<{number}>", "close"))
        until(lambda: sim.stats("m")["held"] == calls)
        sim.release("m")
        assert all(b"<%d>" % number in read_to_end(connection) for number, connection in enumerate(connections))
        assert sim.stats()["peak_in_flight"] == calls


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_it_prints_its_url_and_ends_quietly_on_a_signal(number):
    command = [sys.executable, "-m", "rowmill.testing.simulator"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
        try:
            url = process.stdout.readline()
            assert re.fullmatch(r"http://127\.0\.0\.1:\d+\n", url)
            sim = Simulator(url.strip())
            assert sim.pid == process.pid
            sim.configure("m", latency_ms=3_600_000)
            with connection_to(sim) as connection:
                connection.sendall(raw_request("m", "unanswered"))
                until(lambda: sim.stats("m")["in_flight"])
                process.send_signal(number)
                assert process.communicate(timeout=30) == ("", "")
            assert process.returncode == 0
        finally:
            process.kill()


def test_it_ends_when_its_parent_is_killed():
    program = (
        "from rowmill.testing.simulator import running\nwith running() as sim: print(sim.pid, flush=True); input()"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", program], **pipes) as parent:
        assert psutil.Process(int(parent.stdout.readline())).ppid() == parent.pid
        parent.kill()
        # The simulator inherited the parent's stderr, which therefore ends only when both have.
        assert parent.communicate(timeout=30) == (b"", b"")


def test_a_port_in_use_is_reported(sim, capfd):
    with pytest.raises(RuntimeError, match="did not start"), running(port=urlsplit(sim.url).port):
        pass
    assert "cannot listen on port" in capfd.readouterr().err


def test_importing_the_package_loads_neither_the_server_nor_the_registry():
    program = "import sys, rowmill.testing.simulator; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    assert {"registry", "uvloop", "msgspec", "asyncio"}.isdisjoint(modules)
