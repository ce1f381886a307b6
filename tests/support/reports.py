"""Reports of every kind, made without running a model."""

import io
from datetime import date, datetime, timedelta, timezone
from functools import cache

from PIL import Image
from pydicom.uid import OphthalmicPhotography8BitImageStorage, OphthalmicTomographyImageStorage

from retinode.findings import (
    EYES,
    Alert,
    AttentionMap,
    Cause,
    ConformalSet,
    EarlierSeverity,
    EarlierVisit,
    Figure,
    Findings,
    GeneFindings,
    ImageReference,
    Indication,
    LeftOut,
    MacTelEye,
    MacTelFindings,
    Modality,
    ModelIdentity,
    NotAssessed,
    ScanProtocol,
    ScreenerFindings,
    SimilarCase,
    Task,
    TaskIdentity,
    UsedScan,
)
from retinode.genes import EYE2GENE_CLASSES, LHON
from retinode.identity import Patient, Study
from retinode.inference.trend import trend
from retinode.manifest import Repeatability
from retinode.reporting.render import render
from retinode.reporting.report import Report, ReportUids, Thumbnail, derive_uid

PATIENT = Patient(issuer="HOSPITAL", id="P0001", name="Sample^Patient", birth_date="19700131", sex="F")
STUDY = Study(uid=derive_uid("study"), date="20260314", time="093000", id="1", accession_number="A0001")
CREATED = datetime(2026, 3, 14, 10, 15, 30, 123456, tzinfo=timezone(timedelta(hours=1)))
ROUTE_TITLES = {"screen": "RETINODE", "ird": "RETINODE_IRD", "mactel": "RETINODE_MACTEL"}
GENE_FRAMES, MACTEL_FRAMES = (23, 24, 25, 26), tuple(range(15, 35))
AWKWARD_TEXT = "<b>#panic() $x$ *a* _b_ @c & \"d\" 'e' |~ ]"
TODAY = date.fromisoformat(STUDY.date)
PROTOCOL = ScanProtocol(lines=49, columns=512, width_mm=5.9, height_mm=5.9)
DENSE_PROTOCOL = ScanProtocol(lines=97, columns=1024, width_mm=5.9, height_mm=5.9)
REPEATABILITY = Repeatability(bound=4.2, eyes=40)
RESULT_TASKS = (Task.GENES, Task.SCREENER, Task.MACTEL)
MODEL = ModelIdentity(
    software_version="0.1.0",
    bundle_hash="0123456789abcdef" * 4,
    engine="onnxruntime (CPU)",
    precision="float32",
    tasks={
        task: TaskIdentity(
            hash=digit * 64,
            data="made-up figures for tests",
            performance=(Figure(name=name, value=0.8, interval=(0.74, 0.85), patients=200),),
        )
        for task, digit, name in zip(
            RESULT_TASKS, "abc", ("top-5 accuracy", "sensitivity", "accuracy"), strict=True
        )
    },
)


def study_on(day):
    return derive_uid("study", str(day)) if day else STUDY.uid


def image(series, instance="", frames=(), day=None):
    """`day` puts it in another study."""
    series += str(day or "")
    is_oct = series.startswith(Modality.OCT)
    return ImageReference(
        study_instance_uid=study_on(day),
        series_instance_uid=derive_uid("series", series),
        sop_class_uid=OphthalmicTomographyImageStorage if is_oct else OphthalmicPhotography8BitImageStorage,
        sop_instance_uid=derive_uid("instance", series, str(instance)),
        frames=frames,
    )


def scan(modality, eye, frames=GENE_FRAMES, instance_per_frame=False, day=None, offset=None):
    series = modality + eye
    if modality is not Modality.OCT:
        images = [image(series, day=day)]
    elif instance_per_frame:
        images = [image(series, frame, day=day) for frame in frames]
    else:
        images = [image(series, frames=frames, day=day)]
    return UsedScan(
        modality=modality,
        eye=eye,
        images=images,
        fovea_offset_mm=offset if modality is Modality.OCT else None,
    )


def genes(leaders=None, members=("ABCA4", "PRPH2", "PROM1"), calibrated=True, eyes=EYES, **layout):
    """`members=None` gives no conformal set."""
    leaders = leaders or {"ABCA4": 0.62, "PRPH2": 0.17, "PROM1": 0.08, "BEST1": 0.04, "CRX": 0.02}
    others = [name for name in EYE2GENE_CLASSES if name not in leaders]
    probabilities = leaders | dict.fromkeys(others, (1 - sum(leaders.values())) / len(others))
    return GeneFindings(
        probabilities=probabilities,
        raw_probabilities=probabilities,
        calibrated=calibrated,
        conformal_set=None
        if members is None
        else ConformalSet(genes=members, coverage=0.9, calibration_patients=240),
        scans=[scan(modality, eye, **layout) for modality in Modality for eye in eyes],
    )


def screener(probability=0.93, eyes=EYES):
    scans = [scan(Modality.FAF, eye) for eye in eyes]
    return ScreenerFindings(probability=probability, threshold=0.5, scans=scans)


def mactel(eyes=EYES, **layout):
    results = {"R": (2, 38.4), "L": (4, 66.9)}
    return MacTelFindings(
        **{
            eye: MacTelEye(
                grade=results[eye][0],
                severity=results[eye][1],
                grade_probabilities=[0.7 if grade == results[eye][0] else 0.05 for grade in range(7)],
                scan=scan(Modality.OCT, eye, MACTEL_FRAMES, **layout),
            )
            for eye in eyes
        }
    )


def followed(days, repeatability=REPEATABILITY, eyes=EYES, dense_days=(), **layout):
    """Both eyes graded, and these with earlier visits: the right barely changes, and the left worsens."""
    graded = mactel(**layout).by_eye
    for eye in eyes:
        today, drop = graded[eye].severity, {"R": 1.5, "L": 15}[eye]
        earlier = [
            EarlierSeverity(
                date=day,
                severity=today - drop * (TODAY - day) / (TODAY - days[0]) + 1.2 * (number % 2),
                protocol=DENSE_PROTOCOL if day in dense_days else PROTOCOL,
                scan=scan(Modality.OCT, eye, MACTEL_FRAMES, day=day, **layout),
            )
            for number, day in enumerate(days)
        ]
        graded[eye] = _with(graded[eye], trend=trend(earlier, TODAY, today, PROTOCOL, repeatability))
    return MacTelFindings(**graded)


def visited(days):
    return [EarlierVisit(date=day, study_instance_uids=[study_on(day)]) for day in days]


def genes_over(days, found):
    """With earlier visits' FAF, and a set that was calibrated on single visits."""
    scans = (*found.scans, *(scan(Modality.FAF, "R", day=day) for day in days))
    unmatched = _with(found.conformal_set, visits_match=False)
    return _with(found, scans=scans, visits=1 + len(days), conformal_set=unmatched)


def interpreted(found):
    """With similar cases, and attention on the image's top right."""
    cases = [
        SimilarCase(modality=modality, gene=gene, similarity=similarity)
        for modality in Modality
        for gene, similarity in [("ABCA4", 0.97), ("ABCA4", 0.95), ("PRPH2", 0.91)]
    ]
    weights = [
        [round(0.6 ** ((row - 2) ** 2 + (column - 5) ** 2), 3) for column in range(8)] for row in range(8)
    ]
    maps = [AttentionMap(eye=eye, image=image(Modality.FAF + eye), weights=weights) for eye in EYES]
    return _with(found, similar_cases=tuple(cases), attention=tuple(maps))


def left_out(count=1, reason="blue reflectance is not autofluorescence", description="BR 30°", eye="R"):
    return [
        LeftOut(image=image(reason, number), description=description, eye=eye, reason=reason)
        for number in range(count)
    ]


def skipped(**causes):
    return [NotAssessed(task=task, cause=cause) for task, cause in causes.items()]


def thumbnail(modality, eye):
    jpeg = io.BytesIO()
    size = (320, 200) if modality is Modality.OCT else (256, 256)
    Image.radial_gradient("L").resize(size).save(jpeg, "JPEG")
    return Thumbnail(
        modality=modality, eye=eye, image_uid=image(modality + eye).sop_instance_uid, jpeg=jpeg.getvalue()
    )


def build_report(patient=PATIENT, study=STUDY, supersedes=None, **changes):
    """A real patient's full report, with `changes` to its Findings."""
    full = {
        "demonstration": False,
        "route": tuple(Indication),
        "genes": genes(),
        "screener": screener(),
        "mactel": mactel(),
        "left_out": left_out(),
        "model": MODEL,
    }
    findings = Findings(**full | changes)
    images = [used for each in findings.scans for used in each.images]
    images += [entry.image for entry in findings.left_out]
    fingerprint = derive_uid(findings.model_dump_json(), patient.model_dump_json(), study.model_dump_json())
    predecessor = supersedes.uids if supersedes else None
    return Report(
        findings=findings,
        patient=patient,
        study=study,
        evidence=list(dict.fromkeys(each.model_copy(update={"frames": ()}) for each in images)),
        thumbnails=[thumbnail(*key) for key in dict.fromkeys((s.modality, s.eye) for s in findings.scans)],
        route_titles=ROUTE_TITLES,
        created=supersedes.created + timedelta(hours=1) if supersedes else CREATED,
        fingerprint=fingerprint,
        revision=supersedes.revision + 1 if supersedes else 1,
        uids=ReportUids.derive(fingerprint, findings.model.bundle_hash, predecessor),
        predecessor=predecessor,
    )


def _with(value, **changes):
    return value.model_copy(update=changes)


_FLAT = {"ABCA4": 0.09, "USH2A": 0.08, "RPGR": 0.07, "PRPH2": 0.06, "BEST1": 0.05}
_SCREENING = {"route": [Indication.SCREEN], "genes": None, "mactel": None}
_OFF = Cause.NOT_ON_ROUTE
_MACTEL = {"route": [Indication.MACTEL], "genes": None, "screener": None}
_DAYS = [date(2023, 2, 1), date(2024, 1, 20), date(2025, 6, 3)]
_GATE = TaskIdentity(hash="d" * 64, data="made-up figures for tests")


def everything(days):
    """Changes that put every optional part into one report."""
    return {
        "genes": genes_over(days[1:], interpreted(genes(offset=0.6))),
        "mactel": followed(days, dense_days=days[:2], offset=0.6),
        "earlier_visits": visited(days),
        "history_is_incomplete": True,
        "model": _with(MODEL, tasks=MODEL.tasks | {Task.QUALITY: _GATE}),
    }


REPORTS = {
    "full": build_report(),
    "demonstration": build_report(_with(PATIENT, name="Phantom^Demo", is_phantom=True), demonstration=True),
    "screener_negative": build_report(
        **_SCREENING,
        screener=screener(0.07),
        not_assessed=skipped(genes=Cause.IRD_NOT_SUGGESTED, mactel=_OFF),
    ),
    "not_screened": build_report(
        **_SCREENING,
        screener=None,
        not_assessed=skipped(screener=Cause.NO_USABLE_SCAN, genes=Cause.NOT_SCREENED, mactel=_OFF),
    ),
    "mactel_only": build_report(
        route=[Indication.MACTEL], genes=None, screener=None, not_assessed=skipped(genes=_OFF, screener=_OFF)
    ),
    "one_eye": build_report(
        genes=genes(eyes="L"),
        screener=screener(eyes="L"),
        mactel=mactel("L"),
        not_assessed=[NotAssessed(task=Task.MACTEL, cause=Cause.NO_USABLE_SCAN, eye="R")],
    ),
    "uncalibrated": build_report(
        genes=genes(members=None, calibrated=False),
        model=_with(MODEL, tasks={task: _with(each, performance=()) for task, each in MODEL.tasks.items()}),
    ),
    "empty_set": build_report(genes=genes(_FLAT, members=())),
    "set_beyond_shortlist": build_report(genes=genes(_FLAT, members=(*_FLAT, "CHM", "RS1", "MT-TL1"))),
    "large_set": build_report(
        genes=genes(_FLAT, members=list(dict.fromkeys([*_FLAT, *EYE2GENE_CLASSES]))[:40])
    ),
    "lhon": build_report(
        genes=genes({LHON: 0.5, "OPA1": 0.3, "MT-TL1": 0.1, "WFS1": 0.03, "ABCA4": 0.02}, (LHON, "OPA1"))
    ),
    "alerts": build_report(screener=screener(0.12), alerts=tuple(Alert)),
    "not_analysed": build_report(
        genes=None,
        screener=None,
        mactel=None,
        not_assessed=skipped(**dict.fromkeys(RESULT_TASKS, Cause.NO_USABLE_SCAN)),
        left_out=left_out(2, "a line scan is not a macular raster", "Line OCT"),
    ),
    "trend": build_report(
        **_MACTEL,
        mactel=followed(_DAYS),
        earlier_visits=visited(_DAYS),
        not_assessed=skipped(genes=_OFF, screener=_OFF),
    ),
    "short_trend_without_bound": build_report(
        **_MACTEL, mactel=followed(_DAYS[2:], None, "L"), earlier_visits=visited(_DAYS[2:])
    ),
    "same_day_studies": build_report(mactel=mactel(day=TODAY), genes=interpreted(genes())),
    "everything": build_report(**everything(_DAYS)),
    "superseding": build_report(supersedes=build_report(mactel=mactel("R"))),
    "instance_per_frame": build_report(
        genes=genes(instance_per_frame=True), mactel=mactel(instance_per_frame=True)
    ),
    "many_left_out": build_report(
        left_out=[
            entry for n in range(30) for entry in left_out(10, f"a field of {n}° is not 55°", f"FAF {n}")
        ]
    ),
    "awkward_text": build_report(
        _with(PATIENT, name='O\'Brien <i>#x $y^Zoë & "Z"', id="12|34&5,6$ #7", issuer="St <Mary's> & Co"),
        _with(STUDY, accession_number="#1 <a> $2", description=AWKWARD_TEXT),
        left_out=left_out(description=AWKWARD_TEXT),
    ),
    "non_latin_name": build_report(
        _with(PATIENT, name="Yamada^Tarou=山田^太郎=やまだ^たろう"),
        _with(STUDY, referring_physician="Иванова^Ольга"),
        left_out=left_out(description="Βυθός قاع العين 眼底"),
    ),
    "empty_details": build_report(Patient(issuer="HOSPITAL", id="P0001"), Study(uid=STUDY.uid)),
    "malformed_details": build_report(
        _with(PATIENT, name="a^b^c^d^e^f^g", birth_date="19701345", sex="U"),
        _with(
            STUDY, date="14/03/2026", time="25:61", id="1\\2", accession_number="LONGER-THAN-SIXTEEN-LETTERS"
        ),
    ),
    "no_issuer": build_report(_with(PATIENT, issuer="")),
}


@cache
def rendered(kind):
    return render(REPORTS[kind])
