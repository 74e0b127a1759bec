"""A page as Markdown, for crawlers that feed language models."""

from bs4 import BeautifulSoup
from markdownify import ATX, MarkdownConverter

# Conversion takes about a second a megabyte. A larger page goes out as HTML.
MAX_HTML_BYTES = 4 * 1024 * 1024

_NOT_CONTENT = ("head", "script", "style", "noscript", "template", "svg")


def to_markdown(html: bytes) -> bytes:
    soup = BeautifulSoup(html.decode(errors="replace"), "html.parser")
    for element in soup.find_all(_NOT_CONTENT):
        element.decompose()
    markdown: str = MarkdownConverter(heading_style=ATX).convert_soup(soup)
    return markdown.strip().encode() + b"\n"
