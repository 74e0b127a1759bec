import itertools
import os

from rota.process.ports import free_port

# Below the ephemeral range, where an outgoing connection could take a port before its server does.
# Each test process has its own 7,000.
_process = int(os.environ.get("PYTEST_XDIST_WORKER", "gw0").removeprefix("gw"))
_candidates = itertools.count(11_000 + _process * 7000 + os.getpid() % 5 * 1000)


def new_port():
    """Never the same twice, so that two tests never share a URL, and so a workflow."""
    return next(port for port in _candidates if free_port(port) == port)
