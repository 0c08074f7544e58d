"""Helpers for tests that run code in a sandbox."""

import ast
import asyncio
import time
import uuid

import psutil
import pytest

KINDS = ["local", pytest.param("docker", marks=pytest.mark.docker)]


async def value(interpreter, code):
    """The value of a cell that must succeed."""
    result = await interpreter.run(code)
    assert result.error is None, result.error
    return ast.literal_eval(result.output) if result.output else None


async def real_folder(interpreter):
    """In hex, since the real name is replaced wherever it is printed."""
    return bytes.fromhex(await value(interpreter, "import os; os.readlink(b'/proc/self/cwd').hex()")).decode()


async def eventually(condition, seconds=30):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "the condition never came true"
        await asyncio.sleep(0.02)


def unique_sleep():
    """Arguments for a long `sleep` that no other process has."""
    return ["sleep", f"600.{uuid.uuid4().int % 10**12}"]


def running(arguments):
    return [each for each in psutil.process_iter(["cmdline"]) if each.info["cmdline"] == arguments]


def alive(process):
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False
