import pytest

from bench.faults.checker import violations


def render(token, at):
    granted = {"event": "granted", "at": at, "expires_at": at + 4}
    steps = [granted, {"event": "posting", "at": at + 0.5}, {"event": "accepted", "at": at + 1}]
    return [step | {"token": token} for step in steps]


def request(event, at, failed_tries=0):
    tries = {"sent_at": at - 0.1, "failed_tries": failed_tries}
    return {"event": event, "at": at, "version": 2, **tries}


def final(token):
    return {"event": "final", "at": 90, "token": token}


def problems(events, turning=()):
    marks = [{"event": "calm", "at": 50}, {"event": "last marks", "at": 95}]
    log = [*({"url": None, **one} for one in marks), *({"url": "u", **one} for one in events)]
    return [found.split(": ")[1] for found in violations(log, ["u"], turning)]


RUNNING, ALIVE = {"event": "running", "at": 51}, {"event": "alive", "at": 99}
KEPT = [RUNNING, ALIVE]
MARKED = [*render("a", 0), request("mark", 10), *render("b", 11), final("b")]
RETRIED = [*render("a", 0), request("ask", 10, failed_tries=1), *render("b", 11), *render("c", 20)]


@pytest.mark.parametrize(
    ("events", "problem"),
    [
        (MARKED, None),
        ([*MARKED, {"event": "crawl", "at": 10.9, "version": 1, "token": "a"}], None),
        ([*MARKED, {"event": "crawl", "at": 11.1, "version": 1, "token": "a"}], "old page"),
        ([*MARKED, request("ask", 20)], "lost ask"),
        ([*render("a", 0), request("mark", 10), final("a")], "lost mark"),
        ([*render("a", 0), request("mark", 10), final("a"), *render("b", 96)], "lost mark"),
        ([*render("a", 0), *render("b", 11), final("b")], "lost result"),
        ([*RETRIED, final("c")], None),
        ([*RETRIED, *render("d", 30), final("d")], "lost result"),
        ([*MARKED, render("c", 10.5)[0]], "two live leases"),
        ([*MARKED, {"event": "exit", "url": None, "at": 5, "kind": "worker"}], None),
        ([*MARKED, {"event": "exit", "url": None, "at": 5, "kind": "api"}], "crash"),
    ],
)
def test_the_checker_notices_each_broken_promise(events, problem):
    assert problems([*events, *KEPT]) == ([problem] if problem else [])


@pytest.mark.parametrize("signs_of_life", [[RUNNING], [ALIVE]])
def test_a_url_needs_both_a_workflow_and_a_last_page(signs_of_life):
    assert problems([*MARKED, *signs_of_life]) == ["dropped out"]


def test_a_url_on_a_short_cadence_must_keep_turning():
    once = [*render("a", 0), *render("b", 60), *KEPT]
    assert problems([*once, final("b")], turning=["u"]) == ["dropped out"]
    assert problems([*once, *render("c", 70), final("c")], turning=["u"]) == []


def site(event, at, **facts):
    return {"event": event, "url": None, "at": at, **facts}


def bad_answer(at, source, cache="hit"):
    answer = {"answered_at": at + 0.1, "source": source, "cache": cache}
    return {"event": "bad answer", "at": at, **answer}


DEPLOY, OPENED, FIX = site("bad deploy", 20), site("opened", 25, id=1), site("fix", 30)
ENDED, CLOSED = site("ended", 35, id=1), site("incident", 99, id=1, state="closed")
SERVED = [*render("a", 0), {"event": "crawl", "at": 5, "version": 1, "token": "a"}]
# The incident asks for the second render and the third.
BROKEN = [*SERVED, DEPLOY, *render("b", 21), FIX, *render("c", 40), final("c")]
MENDED = [*BROKEN, OPENED, ENDED, CLOSED]


@pytest.mark.parametrize(
    ("events", "problem"),
    [
        (MENDED, None),
        (BROKEN, "no incident"),
        ([*BROKEN, OPENED], "stuck incident"),
        ([*BROKEN, OPENED, ENDED, CLOSED | {"state": "accepted"}], "stuck incident"),
        ([*MENDED, CLOSED | {"id": 2}], "false incident"),
        ([*MENDED, bad_answer(24, "cache")], None),
        ([*MENDED, bad_answer(26, "cache")], "bad page"),
        ([*MENDED, bad_answer(36, "cache")], "bad page"),
        ([*MENDED, bad_answer(26, "origin", "miss")], "good page withheld"),
        ([*MENDED, bad_answer(26, "origin", "error")], None),
        ([*MENDED, request("mark", 22), bad_answer(26, "origin", "stale")], None),
        ([*SERVED, DEPLOY, OPENED, request("ask", 26), FIX, ENDED, final("a")], "lost ask"),
        ([*MENDED, *render("d", 45), final("d")], "lost result"),
    ],
)
def test_the_checker_notices_each_broken_promise_of_an_incident(events, problem):
    assert problems([*events, *KEPT]) == ([problem] if problem else [])
