"""Runs the real `rota` command, in a folder of the test's own."""

import asyncio
import json
import os
import sys
import uuid
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

from cli.stack.children import is_alive

ROTA = Path(sys.executable).with_name("rota")
REPOSITORY = Path(__file__).parents[2]
TAG_VARIABLE = "TEST_PROCESS_TAG"


@dataclass
class Finished:
    code: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)

    @property
    def complaints(self):
        """Standard error, but for a warning about the machine: some forbid Chromium's sandbox."""
        lines = self.err.splitlines()
        return [line for line in lines if "chromium_sandbox_unavailable" not in line]

    def assert_one_line_failure(self, *fragments):
        assert self.code == 1, self
        (line,) = self.complaints
        assert line.startswith("error: ")
        assert all(fragment in line for fragment in fragments), line


class Shell:
    def __init__(self, cwd):
        self.cwd = cwd
        self.env = {**os.environ, TAG_VARIABLE: uuid.uuid4().hex}
        self._started = []

    async def start(self, *arguments, program=ROTA, stderr=None, **variables):
        process = await asyncio.create_subprocess_exec(
            program,
            *map(str, arguments),
            cwd=self.cwd,
            env=self.env | {name: str(value) for name, value in variables.items()},
            stdin=asyncio.subprocess.DEVNULL,
            stdout=asyncio.subprocess.PIPE,
            stderr=stderr,
        )
        self._started.append(process)
        return process

    async def run(self, *arguments, **options):
        process = await self.start(*arguments, stderr=asyncio.subprocess.PIPE, **options)
        out, err = await process.communicate()
        return Finished(process.returncode, out.decode(), err.decode())

    def survivors(self):
        """Live processes that came from this shell, whoever their parent is now."""
        found = []
        for process in psutil.process_iter():
            with suppress(psutil.Error):
                is_tagged = process.environ().get(TAG_VARIABLE) == self.env[TAG_VARIABLE]
                if (is_tagged or process.cwd().startswith(str(self.cwd))) and is_alive(process):
                    found.append(process)
        return found

    async def close(self):
        for process in self._started:
            if process.returncode is None:
                process.terminate()
            await process.communicate()
