"""Screening, the gene shortlist, and aids to reading it."""

from collections import defaultdict

from retinode.findings import (
    GeneFindings,
    Modality,
    ScreenerFindings,
)
from retinode.genes import LHON
from retinode.reporting.wording.phrases import MODALITY_NAMES, PREDICTED, counted, percent, score

LARGEST_USEFUL_SET = 15
IN_SET = "in the prediction set"
INTERPRETATION = "Aids to reading the shortlist"
ATTENTION_CAPTION = (
    "Colour marks where one of the networks attended most. It does not outline disease or explain the result."
)
SIMILAR_CASES_CAPTION = (
    "The reference images that the model finds most alike, by their gene and cosine similarity (at most 1). "
    "Several may be of one person. A similarity is not a probability, and does not confirm a gene."
)


def screener_result(screener: ScreenerFindings) -> str:
    verb = "suggest" if screener.suggests_ird else "do not suggest"
    return f"The images {verb} an inherited retinal disease (IRD)."


def screener_detail(screener: ScreenerFindings) -> str:
    value, threshold = score(screener.probability), score(screener.threshold)
    side = "at or above" if screener.suggests_ird else "below"
    nearly = "just " if value == threshold and not screener.suggests_ird else ""
    return f"Model score {value}, {nearly}{side} the threshold of {threshold}."


def gene_label(symbol: str) -> str:
    return f"{symbol} {PREDICTED}"


def gene_number_name(genes: GeneFindings) -> str:
    return "probability" if genes.calibrated else "model score"


def gene_number(genes: GeneFindings, symbol: str) -> str:
    value = genes.probabilities[symbol]
    if not genes.calibrated:
        return score(value)
    return "<1%" if value < 0.01 else ">99%" if value > 0.99 else f"{value:.0%}"


def is_inconclusive(genes: GeneFindings) -> bool:
    """The set is empty, or too large to narrow anything down."""
    if genes.conformal_set is None:
        return False
    return not 0 < len(genes.conformal_set.genes) <= min(LARGEST_USEFUL_SET, len(genes.probabilities) / 2)


def set_members(genes: GeneFindings) -> tuple[str, ...]:
    """The genes that a report marks as in the prediction set. An inconclusive set marks none."""
    return genes.conformal_set.genes if genes.conformal_set and not is_inconclusive(genes) else ()


def gene_result(genes: GeneFindings) -> str:
    if is_inconclusive(genes):
        return f"The gene shortlist {PREDICTED} is inconclusive."
    first = genes.shortlist[0]
    kind = "candidate" if first == LHON else "gene"
    return f"Top {kind}: {gene_label(first)}, {gene_number_name(genes)} {gene_number(genes, first)}."


def gene_notes(genes: GeneFindings) -> list[str]:
    """How to read the shortlist and its set."""
    notes = [prediction_set(genes)]
    if not genes.calibrated:
        notes.append("Model scores rank the genes. They are not calibrated, so they are not probabilities.")
    if LHON in (*genes.shortlist, *set_members(genes)):
        notes.append("LHON is Leber hereditary optic neuropathy: a disease, not a gene.")
    return notes


def prediction_set(genes: GeneFindings) -> str:
    found = genes.conformal_set
    if found is None:
        return "No prediction set: it needs calibration on enough held-out patients with these kinds of scan."
    name = f"{percent(found.coverage)} prediction set"
    if not found.genes:
        return f"Inconclusive: no gene scored high enough for the {name}."
    if is_inconclusive(genes):
        return (
            f"Inconclusive: the {name} holds {len(found.genes)} of the {len(genes.probabilities)} candidates."
        )
    claim = (
        f"{name} {PREDICTED}: {', '.join(found.genes)}. Such sets hold the causal gene for "
        f"{percent(found.coverage)} of patients whose gene is listed. That is an average, calibrated on "
        f"{counted(found.calibration_patients, 'case')}, and no promise for this patient."
    )
    if found.visits_match:
        return claim
    basis = counted(found.calibration_visits, "visit") if found.calibration_visits else "all visits"
    return (
        f"{claim} It was calibrated on {basis} of each patient, "
        f"so it may not hold for the {counted(genes.visits, 'visit')} used here."
    )


def similar_cases(genes: GeneFindings) -> list[tuple[str, str]]:
    """Per modality: its name, and its most similar reference cases."""
    cases: defaultdict[Modality, list[str]] = defaultdict(list)
    for case in genes.similar_cases:
        cases[case.modality].append(f"{case.gene} {case.similarity:.2f}")
    return [
        (name, ", ".join(cases[modality])) for modality, name in MODALITY_NAMES.items() if cases[modality]
    ]
