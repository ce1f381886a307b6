"""What a report was made from: visits, scans and models."""

from collections import Counter, defaultdict
from collections.abc import Iterable

from retinode.findings import (
    Figure,
    Findings,
    LeftOut,
    Task,
    UsedScan,
)
from retinode.reporting.report import Report
from retinode.reporting.wording.phrases import (
    EYE_NAMES,
    MODALITY_NAMES,
    TASK_NAMES,
    counted,
    one_line,
    percent,
)


def visits(report: Report, most: int | None = None) -> list[str]:
    """Which other studies were used, and for what. With `most`, only the latest dates are spelt out."""
    findings = report.findings
    sentences = []
    accounted = {uid for visit in findings.earlier_visits for uid in visit.study_instance_uids}
    if same_day := _studies(findings.scans) - accounted - {report.study.uid}:
        studies = "another study" if len(same_day) == 1 else f"{len(same_day)} other studies"
        sentences.append(f"Scans from {studies} of the same day were used.")
    graded = findings.mactel.by_eye.values() if findings.mactel else ()
    uses = {
        "genes": _studies(findings.genes.scans if findings.genes else ()),
        "the MacTel trend": _studies(scan for result in graded for scan in result.scans),
    }
    purposes: defaultdict[str, list[str]] = defaultdict(list)
    for purpose, uids in uses.items():
        dates = [str(each.date) for each in findings.earlier_visits if uids & {*each.study_instance_uids}]
        if most and len(dates) > most:
            dates[:-most] = [f"{len(dates) - most} older"]
        if dates:
            purposes[", ".join(dates)].append(purpose)
    sentences += [f"Earlier visits used for {' and '.join(names)}: {on}." for on, names in purposes.items()]
    if findings.history_is_incomplete:
        sentences.append("PACS could not be asked for earlier visits in time, so some may be missing.")
    return sentences


def _studies(scans: Iterable[UsedScan]) -> set[str]:
    return {image.study_instance_uid for scan in scans for image in scan.images}


def centring(findings: Findings) -> list[str]:
    """Per task that left a raster's middle, at any visit: in which eyes."""
    graded = findings.mactel.by_eye.values() if findings.mactel else ()
    read = {
        Task.GENES: findings.genes.scans if findings.genes else (),
        Task.MACTEL: [scan for result in graded for scan in result.scans],
    }
    sentences = []
    for task, scans in read.items():
        moved = {scan.eye for scan in scans if scan.fovea_offset_mm is not None}
        if eyes := " and ".join(name for eye, name in EYE_NAMES.items() if eye in moved):
            sentences.append(f"{TASK_NAMES[task]}, {eyes}: B-scans were centred on an off-centre foveal pit.")
    return sentences


def left_out(findings: Findings, most_groups: int | None = None) -> list[tuple[str, str]]:
    """Per reason, commonest first: how many files with which descriptions, and the reason."""
    by_reason: defaultdict[str, list[LeftOut]] = defaultdict(list)
    for entry in findings.left_out:
        by_reason[one_line(entry.reason)].append(entry)
    groups = sorted(by_reason.items(), key=lambda group: -len(group[1]))
    if most_groups and len(groups) > most_groups:
        rest = [entry for _, entries in groups[most_groups - 1 :] for entry in entries]
        groups[most_groups - 1 :] = [
            (f"{'other' if most_groups > 1 else 'several'} reasons, which the Structured Report lists", rest)
        ]
    return [(_files(entries), reason) for reason, entries in groups]


def _files(entries: list[LeftOut]) -> str:
    files = counted(len({entry.image.sop_instance_uid for entry in entries}), "file")
    eyes = {entry.eye for entry in entries}
    if len(eyes) == 1 and (eye := eyes.pop()):
        files += f", {EYE_NAMES[eye]}"
    names = list(filter(None, dict.fromkeys(one_line(entry.description, 64) for entry in entries)))
    listed = "; ".join(names[:2]) + ("; …" if names[2:] else "")
    return f"{files} ({listed})" if names else files


def scans_used(findings: Findings) -> list[str]:
    """Per modality, how many scans of each eye the models read, at all visits."""
    scans = {(scan.modality, scan.eye, _origin(scan)) for scan in findings.scans}
    counts = Counter((modality, eye) for modality, eye, _ in scans)
    return [
        f"{name}: {counts[modality, 'R']} right, {counts[modality, 'L']} left"
        for modality, name in MODALITY_NAMES.items()
        if counts[modality, "R"] or counts[modality, "L"]
    ]


def _origin(scan: UsedScan) -> str:
    """The same for two tasks that read other frames of one volume, however it is stored."""
    first = scan.images[0]
    return first.series_instance_uid if len(scan.images) > 1 else first.sop_instance_uid


def performance(findings: Findings) -> list[str]:
    """For each task with a result, and for the quality gate: what was measured, and on which data."""
    sentences = []
    for task, model in findings.model.tasks.items():
        if task is Task.QUALITY or getattr(findings, task):
            figures = "; ".join(map(_figure, model.performance)) or "performance has not been measured"
            sentences.append(f"{TASK_NAMES[task]}: {figures}. Data: {model.data.rstrip('.')}.")
    return sentences


def _figure(figure: Figure) -> str:
    """Counted in cases, not patients, as the data may be phantoms."""
    interval = f" (interval {'–'.join(map(percent, figure.interval))})" if figure.interval else ""
    return f"{figure.name} {percent(figure.value)}{interval} in {counted(figure.patients, 'held-out case')}"


def provenance(findings: Findings) -> str:
    model = findings.model
    engine = f"{model.engine}, {model.precision}"
    return f"Retinode {model.software_version} ({engine}). Model bundle {model.bundle_hash}."
