"""An incident in words, for the Temporal UI, the console, the CLI and the log."""

from rota.domain.incidents.records import Example, Incident, IncidentState, Preview
from rota.domain.incidents.trials import Progress, accepts_at
from rota.domain.settings import Settings
from rota.domain.text import markdown_text, one_line
from rota.domain.times import format_duration, format_instant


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
        is_reading = progress.is_reading_sitemaps
        return "opening: " + ("are the pages still in their sitemap?" if is_reading else "undone")
    if not progress.trials:
        return "open: no trial has come back yet"
    good = sum(trial.is_good for trial in progress.trials)
    return f"open: {good} of the last {len(progress.trials)} trials were good"


def what_rota_does(incident: Incident, held: int, settings: Settings) -> str:
    restored = f"It undid the bad results of {incident.restored:,} URLs."
    if not incident.is_active:
        return f"{restored} The pages that it held up render again, and apply as usual."
    return (
        "Crawlers get the last good pages, also past their expiry, and bad results change nothing."
        f" {restored} It holds {held:,} due renders back, and tries a few pages every"
        f" {format_duration(settings.incidents.check_interval)}."
    )


def what_to_do(incident: Incident, settings: Settings) -> str:
    if not incident.is_active:
        return "Nothing."
    return (
        "Fix the site, and the incident closes by itself. If the change is meant, as in a "
        f"relaunch, run `rota incident accept {incident.id}`. Otherwise Rota accepts it at "
        f"{format_instant(accepts_at(incident, settings.incidents))}."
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
        ("Since", format_instant(incident.began_at)),
        ("State", status_line(incident, progress)),
        ("What Rota does", what_rota_does(incident, held, settings)),
        ("What to do", what_to_do(incident, settings)),
    ]
    lines = [f"**{name}:** {markdown_text(text)}" for name, text in facts]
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
