"""Rota's renderer against npm `prerender`, over the corpus: `python -m bench.render`."""

import argparse
import asyncio
import os
import time
from dataclasses import dataclass
from statistics import fmean, median

from bench.harness import verdict
from bench.render_contenders import running_peer, running_rota
from renderer.chromium import find_chromium
from tests.corpus.catalogue import PAGES
from tests.corpus.origin import build_assets, serve_corpus
from tests.support.site import Site

# A page that holds a renderer this long is waiting for the time limit, and would again.
STALL_S = 10


@dataclass(frozen=True)
class Sample:
    seconds: float
    cpu_seconds: float
    faults: list[str]


class Record:
    """One contender's samples, by page."""

    def __init__(self, contender, site):
        self.name, self._contender, self._site = contender.name, contender, site
        self._samples = {}

    async def lap(self, pages):
        """One page at a time. Each CPU reading starts at the last, so clean-up is counted too."""
        spent = self._contender.cpu_seconds()
        for page in pages:
            started = time.perf_counter()
            html = await self._contender.render(self._site.url(page.path))
            seconds = time.perf_counter() - started
            before, spent = spent, await self._cpu_after(is_last=page is pages[-1])
            sample = Sample(seconds, spent - before, page.faults(html))
            self._samples.setdefault(page, []).append(sample)

    async def _cpu_after(self, is_last):
        if is_last:  # No later reading would catch the closing of this page.
            await asyncio.sleep(0.3)
        return self._contender.cpu_seconds()

    def faults(self, page):
        """A page that was wrong once is wrong."""
        return next((sample.faults for sample in self._samples[page] if sample.faults), [])

    def ms(self, page):
        return 1000 * median(sample.seconds for sample in self._samples[page])

    def cpu_ms(self, page):
        return 1000 * fmean(sample.cpu_seconds for sample in self._samples[page])


def right_in_both(pages, records):
    return [page for page in pages if not any(record.faults(page) for record in records)]


def without_stalls(pages, records):
    return [page for page in pages if all(record.ms(page) < STALL_S * 1000 for record in records)]


async def pages_a_minute(contender, site, pages, slots):
    """Counts right pages only. Each slot has its own clock, so the last one idles no other."""
    waiting, started = iter(pages), time.perf_counter()

    async def slot():
        right = 0
        for page in waiting:
            right += not page.faults(await contender.render(site.url(page.path)))
        return right, right * 60 / (time.perf_counter() - started)

    counts, rates = zip(*await asyncio.gather(*(slot() for _ in range(slots))), strict=True)
    return f"{contender.name} {sum(rates):.0f} ({len(pages) - sum(counts)} of {len(pages)} wrong)"


def print_pages(pages, records):
    print(f"{'ms (CPU ms)':<20}" + "".join(f"{record.name:>22}" for record in records))
    for page in pages:
        cells = (
            "wrong" if record.faults(page) else f"{record.ms(page):.0f} ({record.cpu_ms(page):.0f})"
            for record in records
        )
        print(f"{page.name:<20}" + "".join(f"{cell:>22}" for cell in cells))
    for record in records:
        wrong = [page for page in pages if record.faults(page)]
        print(f"{record.name}: {len(pages) - len(wrong)} of {len(pages)} right")
        for page in wrong:
            print(f"  {page.name}: {record.faults(page)[0]}")


def print_ratios(heading, pages, records):
    print(f"over the {len(pages)} {heading}:")
    times = [median(map(record.ms, pages)) for record in records]
    cpus = [fmean(map(record.cpu_ms, pages)) for record in records]
    for label, (ours, theirs), bound in (("median time", times, 0.35), ("CPU", cpus, 0.8)):
        ratio = verdict(ours / theirs, at_most=bound)
        print(f"  {label} a page: Rota {ours:.0f} ms, prerender {theirs:.0f} ms, ratio {ratio}")


async def main(pages, repeats):
    chromium, cores = find_chromium(None), os.cpu_count()
    print(f"{chromium}, {cores} cores, {len(pages)} pages", flush=True)
    # The origin lives in this process, so its CPU is in neither figure.
    async with Site() as site:
        serve_corpus(site, await build_assets())
        async with (
            running_rota(chromium, site, cores) as rota,
            running_peer(chromium, site, cores) as peer,
        ):
            records, again = [Record(rota, site), Record(peer, site)], pages
            for _ in range(1 + repeats):
                for record in records:
                    await record.lap(again)
                again = without_stalls(right_in_both(pages, records), records)
        print_pages(pages, records)
        if not again:
            raise SystemExit("no page is right in both without a stall, so nothing is compared")
        shared = right_in_both(pages, records)
        print_ratios("pages that both get right", shared, records)
        if again != shared:
            print_ratios("of them that hold neither to its time limit", again, records)
        # One slot a core is Rota's default. The peer mostly sleeps, and needs more to fill the CPU.
        for slots, laps in ((cores, 1), (4 * cores, 2)):
            rates = []
            for running in (running_rota, running_peer):
                async with running(chromium, site, slots) as contender:
                    rates.append(await pages_a_minute(contender, site, again * laps, slots))
            print(f"pages a minute, {slots} at once: {', '.join(rates)}", flush=True)


if __name__ == "__main__":
    by_name = {page.name: page for page in PAGES}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pages", nargs="+", choices=by_name, default=by_name, metavar="NAME")
    parser.add_argument("--repeats", type=int, default=2, help="laps after the one that judges")
    options = parser.parse_args()
    asyncio.run(main([by_name[name] for name in dict.fromkeys(options.pages)], options.repeats))
