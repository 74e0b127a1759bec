import pytest

from bench.faults.checker import violations


def render(token, at):
    granted = {"event": "granted", "at": at, "expires_at": at + 4}
    steps = [granted, {"event": "posting", "at": at + 0.5}, {"event": "accepted", "at": at + 1}]
    return [step | {"token": token} for step in steps]


def request(event, at):
    return {"event": event, "at": at, "sent_at": at - 0.1, "is_open": False, "version": 2}


def final(token):
    return {"event": "final", "at": 90, "token": token}


ALIVE = {"event": "alive", "at": 99}
MARKED = [*render("a", 0), request("mark", 10), *render("b", 11), final("b"), ALIVE]


@pytest.mark.parametrize(
    ("events", "problem"),
    [
        (MARKED, None),
        ([*MARKED, {"event": "crawl", "at": 10.9, "version": 1}], None),
        ([*MARKED, {"event": "crawl", "at": 11.1, "version": 1}], "old page"),
        ([*MARKED, request("ask", 20)], "lost ask"),
        ([*render("a", 0), request("mark", 10), final("a"), ALIVE], "lost mark"),
        ([*render("a", 0), *render("b", 11), final("b"), ALIVE], "lost result"),
        ([*MARKED, render("c", 10.5)[0]], "two live leases"),
        (MARKED[:-1], "dropped out"),
    ],
)
def test_the_checker_notices_each_broken_promise(events, problem):
    log = [{"event": "calm", "url": None, "at": 50}, *({"url": "u", **event} for event in events)]
    assert [found.split(": ")[1] for found in violations(log, ["u"], [])] == [problem] * bool(
        problem
    )
