"""An embedded PostgreSQL, on loopback and behind a password."""

import asyncio
import os
import pwd
import shutil
import signal
import sys
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from pathlib import Path

from pydantic import SecretStr

from cli.stack.children import Child, Program, running_child
from cli.stack.data_folder import DataFolder
from rota.domain.errors import RotaError
from rota.domain.settings.deployment import DatabaseSettings
from rota.store.database import Database

USER = "rota"
UNPRIVILEGED_USER = "nobody"
# The backends of a killed server need a moment to notice, and block a new one until they have.
START_ATTEMPTS = 5
START_RETRY_WAIT_S = 1

_SERVER_SETTINGS = (
    "listen_addresses=127.0.0.1",
    "unix_socket_directories=",
    "shared_buffers=256MB",
    "log_checkpoints=off",
)


def postgres_url(folder: DataFolder, port: int, database: str = "postgres") -> str:
    password = folder.secret("database_password")
    return f"postgresql://{USER}:{password}@127.0.0.1:{port}/{database}?sslmode=disable"


@asynccontextmanager
async def running_postgres(bin_dir: Path, folder: DataFolder, port: int) -> AsyncIterator[Child]:
    home = folder.path / "postgres"
    if not (home / "cluster").exists():
        await _create_cluster(bin_dir, home, folder)
    options = [part for setting in (*_SERVER_SETTINGS, f"port={port}") for part in ("-c", setting)]
    program = _program("postgres", bin_dir, home, "cluster", options)
    for attempts_left in reversed(range(START_ATTEMPTS)):
        async with AsyncExitStack() as running:
            child = await running.enter_async_context(running_child(program, folder))
            try:
                await child.wait_until_ready(lambda: _connect(postgres_url(folder, port)))
            except RotaError:
                if not attempts_left:
                    raise
            else:
                yield child
                return
        # The folder's lock is ours, so this file is a dead server's, even if its pid is in use.
        (home / "cluster" / "postmaster.pid").unlink(missing_ok=True)
        await asyncio.sleep(START_RETRY_WAIT_S)


async def _create_cluster(bin_dir: Path, home: Path, folder: DataFolder) -> None:
    """Built under another name, so that a start that is cut short leaves no half cluster."""
    shutil.rmtree(home / "draft", ignore_errors=True)
    (home / "draft").mkdir(mode=0o700, parents=True)
    home.chmod(0o700)
    password_file = home / "password"
    password_file.write_text(folder.secret("database_password"))
    if user := _server_user():
        for path in (home, home / "draft", password_file):
            os.chown(path, user.pw_uid, user.pw_gid)
    options = [
        f"--username={USER}",
        f"--pwfile=../{password_file.name}",
        "--auth=scram-sha-256",
        "--encoding=UTF8",
        "--locale=C",
    ]
    async with running_child(_program("initdb", bin_dir, home, "draft", options), folder) as initdb:
        if await initdb.process.wait():
            raise initdb.failure()
    password_file.unlink()
    (home / "draft").rename(home / "cluster")


def _program(name: str, bin_dir: Path, home: Path, cluster: str, options: list[str]) -> Program:
    user = _server_user()
    # The server's user may be unable to walk down to the folder, as under root's home. It
    # inherits the folder as its working directory, and /proc names that without the walk.
    reachable = "/proc/self/cwd" if user and sys.platform == "linux" else home / cluster
    return Program(
        name,
        [bin_dir / name, "-D", reachable, *options],
        environment={"PATH": os.defpath, "LC_ALL": "C"},
        cwd=home / cluster,
        user=user,
        stop_signal=signal.SIGINT,  # A fast, clean shutdown.
        orphan_signal=signal.SIGQUIT,  # An immediate one, which takes the backends along.
    )


def _server_user() -> pwd.struct_passwd | None:
    """PostgreSQL refuses to run as root."""
    return None if os.geteuid() else pwd.getpwnam(UNPRIVILEGED_USER)


async def _connect(url: str) -> None:
    async with Database(DatabaseSettings(url=SecretStr(url))) as database:
        await (await database.connect()).close()
