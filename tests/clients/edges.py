"""A site's edge, made of the examples in the docs: crawlers go to Rota, the rest to the origin."""

import os
from contextlib import asynccontextmanager
from pathlib import Path

from cli.stack.children import Program
from tests.clients.programs import listening, running_nginx
from tests.support.commands import REPOSITORY
from tests.support.npm import npm_packages
from tests.support.ports import new_port

TOKEN = "serve-secret"
COMPAT = {"serve": {"ingress_mode": "compat"}, "auth": {"serve_token": TOKEN}}
CRAWLER = "Mozilla/5.0 (compatible; Googlebot/2.1)"
BROWSER = "Mozilla/5.0 (X11; Linux x86_64; rv:140.0) Gecko/20100101 Firefox/140.0"


class Edge:
    """It has its address before it runs, because Rota needs that in `domains`."""

    def __init__(self):
        self.port = new_port()
        self.host = f"127.0.0.1:{self.port}"

    def url(self, path):
        return f"http://{self.host}{path}"

    @asynccontextmanager
    async def running(self, rota, origin, token=TOKEN):
        self._client = rota
        async with self._program(rota.settings.server.crawler_port, origin.port, token):
            yield self

    async def ask(self, path, user_agent=CRAWLER, method="GET", headers=None):
        sent = {"user-agent": user_agent, **(headers or {})}
        return await self._client.request(method, self.url(path), headers=sent)


class Express(Edge):
    @asynccontextmanager
    async def _program(self, rota_port, origin_port, token):
        project = Path(__file__).with_name("express")
        packages = await npm_packages(project)
        arguments = [str(self.port), str(origin_port), f"http://127.0.0.1:{rota_port}/", token]
        command = [packages.node, project / "app.js", *arguments]
        program = Program("express", command, os.environ | packages.variables)
        async with listening(program, self.port):
            yield


class Nginx(Edge):
    def _program(self, rota_port, origin_port, token):
        config = (REPOSITORY / "docs/examples/nginx.conf").read_text()
        for documented, ours in self._substitutions(rota_port, origin_port, token).items():
            assert config.count(documented) == 1, documented
            config = config.replace(documented, ours)
        return running_nginx(config, self.port)

    def _substitutions(self, rota_port, origin_port, token):
        return {
            "listen 80;": f"listen {self.host};",
            "shop.example": "127.0.0.1",
            "127.0.0.1:3000": f"127.0.0.1:{origin_port}",
            "127.0.0.1:9927": f"127.0.0.1:{rota_port}",
            "YOUR_SERVE_TOKEN": token,
        }


class RewritingNginx(Nginx):
    """As sites that come from prerender.io have it: a rewrite, which escapes the URL again."""

    def _substitutions(self, *arguments):
        return super()._substitutions(*arguments) | {
            "proxy_pass http://rota/$scheme://$http_host$request_uri;": (
                "rewrite ^ /$scheme://$http_host$request_uri? break; proxy_pass http://rota;"
            ),
            "Int-Type Verbatim;": "Int-Type Nginx;",
        }
