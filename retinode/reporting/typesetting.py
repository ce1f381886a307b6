"""Typst, with fonts that are the same on every machine."""

import json
from datetime import UTC, datetime
from functools import cache, lru_cache
from importlib.resources import files
from typing import cast

import typst

from retinode.reporting.wording import one_line

FONT_PACKAGES = ("font_source_sans_pro", "noto_cjk_sans_jp_regular")
JOINERS = "\u200c\u200d"  # invisible, but part of Persian spelling
_ANY_TIME = datetime.fromtimestamp(0, UTC)


@cache
def _fonts() -> typst.Fonts:
    return typst.Fonts(include_system_fonts=False, font_paths=[str(files(name)) for name in FONT_PACKAGES])


def typeset(template: bytes, data: object, created: datetime) -> bytes:
    """PDF/A, in which a letter that no font has is an error. Data goes as JSON, which is never evaluated."""
    compiler = typst.Compiler(template, font_paths=_fonts(), sys_inputs={"data": json.dumps(data)})
    # Typst takes only whole seconds, and a zone with a fixed offset.
    timestamp = datetime.fromisoformat(created.isoformat(timespec="seconds"))
    return cast(bytes, compiler.compile(format="pdf", pdf_standards=["a-2b"], timestamp=timestamp))


def printable(text: str, limit: int | None = None) -> str:
    """Text in which a letter that cannot be drawn is spelt as its code point, so that none goes missing."""
    spelt = (letter if _can_draw(letter) else f"[U+{ord(letter):04X}]" for letter in one_line(text))
    return one_line("".join(spelt), limit)


@lru_cache(maxsize=4096)
def _can_draw(letter: str) -> bool:
    if letter.isascii() or letter in JOINERS:
        return True
    if not letter.isprintable():
        return False
    try:
        typeset(b"#json(bytes(sys.inputs.data))", letter, _ANY_TIME)
    except typst.TypstError:
        return False
    return True
