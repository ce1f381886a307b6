"""What a cohort's labels mean for each task."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence

from retinode.findings import Task
from retinode.genes import GENES, LHON
from retinode.manifest import QUALITY_CLASSES, SCREENER_CLASSES
from retinode.sheets import column_name

_OTHER, _IRD = SCREENER_CLASSES
_REJECTED, _GRADABLE = QUALITY_CLASSES
_MEANS_IRD = {"ird", "inherited_retinal_disease", "yes", "true", "1", "positive"}
# HGNC lists each as some gene's previous symbol, such as RP for MT-ATP6. In a clinic they are diagnoses.
_DISEASES_OF_MANY_GENES = {"BBS", "CRD", "HPS", "LCA", "MKS", "NYS", "RMCH", "RP", "STGD", "ZWS"}
# Taken for look-alikes, these would teach a screener to miss IRD. The last is the shape of a gene's symbol.
_MAY_BE_IRD = re.compile(
    r"^solved|un(re)?solved|unknown|pending|no_gene|dystroph|pigmentosa|stargardt|choroidera?emia|usher|achromatopsia"
    r"|retinoschisis|leber|^(vus|best(_disease)?|(?!mactel)[a-z]{2,6}\d[a-z\d]*)$"
)
_QUALITIES = {
    **dict.fromkeys(["gradable", "gradeable", "good"], _GRADABLE),
    **dict.fromkeys(["ungradable", "ungradeable", "un_gradable", "not_gradable", "poor", "bad"], _REJECTED),
    **{f"{word}{end}": _REJECTED for word in ("partly", "partially", "partial") for end in ("", "_gradable")},
}


class LabelError(ValueError):
    """The message says what is wrong with the label."""


def gene_symbol(text: str) -> str | None:
    """The current symbol for a gene's current or previous one, in any letter case."""
    name = text.upper().replace("‐", "-").replace("–", "-")  # noqa: RUF001
    if name in GENES or name == LHON:
        return name
    if name in _DISEASES_OF_MANY_GENES:
        return None
    heirs = [gene.symbol for gene in GENES.values() if name in map(str.upper, gene.previous_symbols)]
    if len(heirs) > 1:
        raise LabelError(f"{text} is a previous symbol of {' and '.join(heirs)}. Write the current one.")
    return heirs[0] if heirs else None


def label_for(task: Task, text: str, spellings: Mapping[str, str], order: Sequence[str] = ()) -> str:
    """`spellings` is from `usual_spellings`. `order` names an ordinal label's classes, mildest first."""
    match task:
        case Task.GENES:
            return gene_symbol(text) or spellings[text.casefold()]
        case Task.SCREENER:
            return _screener_class(text)
        case Task.QUALITY:
            if column_name(text) not in _QUALITIES:
                raise LabelError(f"{text!r} is not gradable, partly gradable or ungradable.")
            return _QUALITIES[column_name(text)]
        case Task.MACTEL:
            return _grade(text, order)


def usual_spellings(texts: Iterable[str]) -> dict[str, str]:
    """Labels that differ only in letter case are one label, spelt as it most often is."""
    counts = Counter(texts)
    return {
        text.casefold(): text
        for text in sorted(counts, key=lambda text: (counts[text], text.isupper(), text))
    }


def _screener_class(text: str) -> str:
    if column_name(text) in _MEANS_IRD or gene_symbol(text):
        return _IRD
    if text.upper() in _DISEASES_OF_MANY_GENES or _MAY_BE_IRD.search(column_name(text)):
        raise LabelError(f"{text!r} may be inherited. For the screener, write IRD, a known gene, or other.")
    return _OTHER


def _grade(text: str, order: Sequence[str]) -> str:
    number = re.fullmatch(r"(?:grade|stage)? ?(\d+)", text, re.IGNORECASE)
    name = str(int(number[1])) if number else text
    if not order and number:
        return name
    for known in order:
        if known.casefold() in (name.casefold(), text.casefold()):
            return known
    if order:
        raise LabelError(f"{text!r} is not one of the grades {', '.join(order)}.")
    raise LabelError(f"{text!r} is not a whole number. List other grades in order as the recipe's classes.")
