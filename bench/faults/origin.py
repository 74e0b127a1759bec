"""The campaign's site, as a process: python -m bench.faults.origin PORT FOLDER

Each path is a file in the folder, so a kill loses no page's version. The file `deploy`, while it is
there, names one of the `BAD_DEPLOYS`.
"""

import sys
from contextlib import suppress
from pathlib import Path

from aiohttp import web

from tests.support.pages import APOLOGY

DEPLOY_FILE = "deploy"
BAD_DEPLOYS = {"404": (404, "Not found"), "503": (503, "Unavailable"), "apology": (200, APOLOGY)}


def main(port, folder):
    async def answer(request):
        with suppress(FileNotFoundError):
            status, text = BAD_DEPLOYS[(folder / DEPLOY_FILE).read_text()]
            return web.Response(status=status, text=text, content_type="text/html")
        file = folder / request.match_info["name"]
        if not file.is_file():
            raise web.HTTPNotFound
        return web.Response(text=file.read_text(), content_type="text/html")

    app = web.Application()
    app.router.add_get(r"/{name:[\w-]+}", answer)
    web.run_app(app, host="127.0.0.1", port=port, access_log=None, print=None)


if __name__ == "__main__":
    main(int(sys.argv[1]), Path(sys.argv[2]))
