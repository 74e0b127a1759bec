"""An incident in words, for the Temporal UI, the console, the CLI and the log."""

from rota.domain.incidents.records import Example, Incident, IncidentState, Preview
from rota.domain.incidents.trials import Progress, accepts_at
from rota.domain.settings import Settings
from rota.domain.text import markdown_text, one_line
from rota.domain.times import format_duration, readable_instant

AFTER_ACCEPTING = (
    "Only the pages that it held render again now, and the others at their usual time. "
    "After a relaunch, `rota revalidate --all` renders them all."
)


def headline(incident: Incident) -> str:
    """Such as "10 pages of shop.example have become noindex"."""
    count = max(incident.causes.values(), default=0)
    if count < 2:
        return f"{_counted(incident.pages, 'page')} of {incident.scope} went bad"
    cause, more = max(incident.causes, key=incident.causes.__getitem__), incident.pages - count
    rest = f", and {more:,} more went bad in other ways" if more else ""
    return f"{count:,} pages of {incident.scope} {cause.in_words}{rest}"


def log_fields(incident: Incident) -> dict[str, object]:
    """For the line that says it opened or ended, which `rota up` shows in its terminal."""
    fields = {"incident": incident.id, "what": headline(incident)}
    if incident.ending:
        return {**fields, "because": incident.ending}
    return {**fields, "see": f"rota incident show {incident.id}"}


def status_line(incident: Incident, progress: Progress) -> str:
    if not incident.is_active:
        return f"{incident.state}: {incident.ending}"
    if incident.state is IncidentState.OPENING:
        if progress.is_reading_sitemaps:
            return "opening: checking that the bad pages are still in their sitemap"
        return "opening: the bad results are undone"
    if not progress.trials:
        return "open: waiting for the first trial render"
    good = sum(trial.is_good for trial in progress.trials)
    site = "may be recovering" if progress.trials[0].is_good else "is still bad"
    return f"open: the site {site} (good trials: {good} of {len(progress.trials)})"


def what_rota_does(incident: Incident, held: int, settings: Settings) -> str:
    restored = f"Rota undid the bad results of {_counted(incident.restored, 'URL')}."
    if not incident.is_active:
        return f"{restored} When the incident ended, it released the renders that it had held."
    others = " The other pages are fine, and render as usual." * incident.is_contained
    return (
        "Crawlers get the last good pages, also past their expiry, and bad results change nothing."
        f"{others} {restored} It holds {_counted(held, 'due render')} back, and every"
        f" {format_duration(settings.incidents.check_interval)} it renders a few pages as a trial."
    )


def what_to_do(incident: Incident, settings: Settings) -> str:
    """It holds no text from the site, and is valid Markdown."""
    if not incident.is_active:
        return AFTER_ACCEPTING if incident.state is IncidentState.ACCEPTED else "Nothing."
    return (
        "Fix the site, and the incident closes by itself. If the change is meant, as in a "
        f"relaunch, run `rota incident accept {incident.id}`. Otherwise Rota accepts it at "
        f"{readable_instant(accepts_at(incident, settings.incidents))}."
    )


def preview_line(preview: Preview | None, if_none: str) -> str:
    if preview is None:
        return if_none
    text = f'"{one_line(preview.excerpt, 80)}"' if preview.excerpt else "no text"
    return f"{text} (words: {preview.words:,}, links: {preview.links:,})"


def details_of(incident: Incident, progress: Progress, held: int, settings: Settings) -> str:
    """Markdown, for the workflow's current details."""
    facts = [
        ("What happened", f"{headline(incident)}."),
        ("Since", readable_instant(incident.began_at)),
        ("State", status_line(incident, progress)),
        ("What Rota does", what_rota_does(incident, held, settings)),
    ]
    lines = [f"**{name}:** {markdown_text(text)}" for name, text in facts]
    lines.append(f"**What to do:** {what_to_do(incident, settings)}")
    if incident.is_active:
        lines.append("To accept it from here, send this workflow the `accept` signal.")
    examples = (
        ["**Examples:**", *map(_example_item, incident.examples)] if incident.examples else []
    )
    return "\n\n".join([*lines, *examples])


def _counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def _example_item(example: Example) -> str:
    lines = [
        f"{one_line(example.url, 300)} on {example.device}: {example.detail}",
        f"Before: {preview_line(example.before, 'no page')}",
        f"After: {preview_line(example.after, 'no page')}",
    ]
    return "- " + "  \n  ".join(map(markdown_text, lines))
