"""The names, notices and spellings of numbers that all sentences share."""

import re

from retinode.findings import (
    Eye,
    Modality,
    Task,
)

DEMONSTRATION = "DEMONSTRATION"
DEMONSTRATION_NOTICE = f"{DEMONSTRATION}: models trained on synthetic phantoms. Not for patient care."
AI_NOTICE = "Not a genetic test or a diagnosis: preliminary AI output, predicted from images."
NOT_A_DEVICE = "Retinode is not an approved medical device."
PREDICTED = "(predicted from images)"
STATUS = "Preliminary AI output, not signed by a clinician"
NOT_ANALYSED = "Not analysed"
EYE_NAMES: dict[Eye, str] = {"R": "right eye", "L": "left eye"}
MODALITY_NAMES = {Modality.FAF: "55° FAF", Modality.IR: "30° IR", Modality.OCT: "macular OCT"}
TASK_NAMES = {
    Task.GENES: "Gene shortlist",
    Task.SCREENER: "IRD screening",
    Task.MACTEL: "MacTel grading",
    Task.QUALITY: "Quality gate",
}


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'' if count == 1 else 's'}"


def one_line(text: str, limit: int | None = None) -> str:
    """Users' text without its line breaks and control characters, which DICOM and PDF/A refuse."""
    line = " ".join(re.sub(r"[\x00-\x1f\x7f-\x9f]", " ", text).split())
    return f"{line[: limit - 1]}…" if limit and len(line) > limit else line


def score(value: float) -> str:
    """Never 0 or 1, which would claim certainty."""
    return "<0.01" if value < 0.01 else ">0.99" if value > 0.99 else f"{value:.2f}"


def percent(value: float) -> str:
    return f"{round(value * 100, 1):g}%"
