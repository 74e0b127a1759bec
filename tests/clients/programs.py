"""Runs nginx, or another program that listens on a port, from a scratch folder."""

import asyncio
import os
import signal
from contextlib import asynccontextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from cli.stack.binaries import installed
from cli.stack.children import Program, running_child
from cli.stack.data_folder import DataFolder
from rota.domain.errors import OutageError
from tests.support.servers import embedded_settings

NGINX_PACKAGE = "nginx==1.30.0"
_NGINX_BUFFERS = ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")


@asynccontextmanager
async def listening(program, port):
    async def accepts():
        try:
            _, writer = await asyncio.open_connection("127.0.0.1", port)
        except OSError as error:
            raise OutageError(str(error)) from None
        writer.close()
        await writer.wait_closed()

    with TemporaryDirectory(prefix=f"rota-{program.name}-") as folder:
        async with running_child(program, DataFolder(Path(folder))) as child:
            await child.wait_until_ready(accepts)
            yield child


@asynccontextmanager
async def running_nginx(http_block, port):
    """One worker. It writes only in its own folder, so any user can run it."""
    prefix = await installed(NGINX_PACKAGE, embedded_settings())
    with TemporaryDirectory(prefix="rota-nginx-") as folder:
        lines = [
            # Or root's worker becomes a user that cannot read this folder.
            "user root;" if os.geteuid() == 0 else "",
            f"daemon off; pid {folder}/pid; error_log stderr; events {{}}",
            "http {",
            "access_log off;",
            *(f"{name}_temp_path {folder}/{name};" for name in _NGINX_BUFFERS),
            http_block,
            "}",
        ]
        config = Path(folder, "nginx.conf")
        config.write_text("\n".join(lines))
        command = [prefix / "sbin/nginx", "-p", folder, "-c", config, "-e", "stderr"]
        # A killed master would leave its worker running.
        async with listening(Program("nginx", command, orphan_signal=signal.SIGTERM), port):
            yield
