"""The words in a SeriesDescription that name an en-face modality."""

import re
from typing import Self

from pydantic import model_validator

from retinode.values import Value


def spaced_words(text: str) -> str:
    """Text as ` its whole words `, so that `in` matches whole words and phrases in any letter case."""
    return " ".join(["", *re.findall(r"[^\W_]+", text.casefold()), ""])


class SelectionSettings(Value):
    faf_words: tuple[str, ...] = ("BAF",)
    ir_words: tuple[str, ...] = ("IR",)

    @model_validator(mode="after")
    def _words_name_one_modality(self) -> Self:
        faf, ir = (set(map(spaced_words, words)) for words in (self.faf_words, self.ir_words))
        if spaced_words("") in faf | ir:
            raise ValueError("each of faf_words and ir_words must hold a letter or a digit")
        if faf & ir:
            raise ValueError("a word cannot be in both faf_words and ir_words")
        return self
