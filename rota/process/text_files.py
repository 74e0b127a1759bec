"""Reads a text file however an editor or a spreadsheet saved it."""

from pathlib import Path

from rota.domain.errors import BadInputError, TooLargeError
from rota.domain.text import BYTE_ORDER_MARKS

_SNIFFED_BYTES = 1024


def read_text_file(path: Path, max_bytes: int) -> str:
    """The file's text, with no byte order mark and with every line ending as `\\n`."""
    try:
        with path.open("rb") as file:
            content = file.read(max_bytes + 1)
    except OSError as error:
        raise BadInputError(f"cannot read {path}: {error.strerror}; check the path") from None
    if len(content) > max_bytes:
        raise TooLargeError(f"{path} is larger than the limit of {max_bytes:,} bytes; split it")
    text = _decode(content)
    if text is None or "\x00" in text:
        raise BadInputError(f"{path} is not a text file; save it as UTF-8 text")
    # Files that were joined have marks in the middle too, and DOS tools end one with Ctrl-Z.
    text = text.replace("\ufeff", "").removesuffix("\x1a")
    return text.replace("\r\n", "\n").replace("\r", "\n")


def _decode(content: bytes) -> str | None:
    for encoding in _likely_encodings(content):
        try:
            return content.decode(encoding)
        except UnicodeDecodeError:
            continue
    return None


def _likely_encodings(content: bytes) -> list[str]:
    for mark, encoding in BYTE_ORDER_MARKS.items():
        if content.startswith(mark):
            return [encoding]
    head = content[:_SNIFFED_BYTES]
    if head[1::2].count(0) > len(head) // 4:
        return ["utf-16-le"]
    if head[0::2].count(0) > len(head) // 4:
        return ["utf-16-be"]
    return ["utf-8", "cp1252"]
