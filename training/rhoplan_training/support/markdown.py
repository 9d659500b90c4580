"""Markdown for generated pages."""

import re
from collections.abc import Iterable, Sequence
from pathlib import Path


def table(header: Sequence[str], rows: Iterable[Sequence[str]], words: int | None = None) -> str:
    """With `words`, the columns after that many are set to the right, as numbers."""
    rule = ["---" if words is None or index < words else "---:" for index in range(len(header))]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in [header, rule, *rows])


def read_section(page: Path, name: str) -> str:
    """What was last written between the page's two comments for `name`."""
    return _around(page, name)[1].strip()


def write_section(page: Path, name: str, text: str) -> None:
    before, _, after = _around(page, name)
    page.write_text(f"{before}\n\n{text.strip()}\n\n{after}", encoding="utf-8")


def _around(page: Path, name: str) -> tuple[str, str, str]:
    start, end = f"<!-- generated: {name} -->", f"<!-- end of {name} -->"
    before, _, rest = page.read_text(encoding="utf-8").partition(start)
    section, found, after = rest.partition(end)
    if not found:
        raise ValueError(f"{page} has no section from {start} to {end}")
    return before + start, section, end + after


def escaped(text: str) -> str:
    """A user's words, kept as text."""
    return re.sub(r"([\\`*_\[\]<>|&$~#])", r"\\\1", " ".join(text.split()))
