"""Handlers for the tests of the pool. A call's body is the name of what to do."""

import asyncio
import os
import re
import subprocess

from registry.subprocesses import host


def _act(body):
    if body == b"crash":
        os.abort()
    if body == b"raise":
        raise KeyError("no such thing")
    if body == b"grow":
        bytearray(2**30)
    if body == b"hang":
        sleeper = subprocess.Popen(["sleep", "600"])
        host.report_progress(b"%d %d" % (os.getpid(), sleeper.pid))
        # This never lets go of the interpreter lock.
        re.match(r"(a+)+$", "a" * 100 + "b")
    return b"%d" % os.getpid() if body == b"pid" else body


def plain(options):
    if options == b"refuse":
        raise host.Refusal("the model is not there")
    return _act


def awaiting(options):
    barrier = asyncio.Barrier(int(options))

    async def handle(body):
        if body == b"meet":
            await barrier.wait()
        await asyncio.sleep(0.05)
        return _act(body)

    return handle
