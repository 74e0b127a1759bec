import itertools
import os

from rota.process.ports import free_port

# Below the ephemeral range, where an outgoing connection could take a port before its server does.
# Each of the two test processes has its own half.
_is_second = os.environ.get("PYTEST_XDIST_WORKER") == "gw1"
_candidates = itertools.count(12_000 + _is_second * 10_000 + os.getpid() % 8 * 1000)


def new_port():
    """Never the same twice, so that two tests never share a URL, and so a workflow."""
    return next(port for port in _candidates if free_port(port) == port)
