"""The campaign's site, as a process: python -m bench.faults.origin PORT FOLDER

Each path is a file in the folder, so a kill loses no page's version.
"""

import sys
from pathlib import Path

from aiohttp import web


def main(port, folder):
    async def answer(request):
        file = folder / request.match_info["name"]
        if not file.is_file():
            raise web.HTTPNotFound
        return web.Response(text=file.read_text(), content_type="text/html")

    app = web.Application()
    app.router.add_get(r"/{name:[\w-]+}", answer)
    web.run_app(app, host="127.0.0.1", port=port, access_log=None, print=None)


if __name__ == "__main__":
    main(int(sys.argv[1]), Path(sys.argv[2]))
