"""The words in a SeriesDescription that name an en-face modality."""

from retinode.values import Value


class SelectionSettings(Value):
    faf_words: tuple[str, ...] = ("BAF",)
    ir_words: tuple[str, ...] = ("IR",)
