"""Independent checks of DICOM reports. Each gives a list of errors, so an empty list is a pass."""

import subprocess
from pathlib import Path

from pydicom import dcmread

from tests.support.outside import missing, require_tool

PIXELMED_JAR = Path("/usr/share/java/pixelmed.jar")
JAVA_OPTIONS = [
    # PixelMed's stylesheets are past Java 17's default XPath limits.
    *(f"-Djdk.xml.xpath{limit}Limit=0" for limit in ("ExprOp", "ExprGrp", "TotalOp")),
    *("-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC"),  # quicker for a short run
]


def _run(tool, *arguments):
    command = [require_tool(tool), *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, errors="replace", check=False)


def _failure(result):
    return [f"exit status {result.returncode}: {result.stderr[-500:]}"] if result.returncode else []


def dciodvfy_errors(path):
    result = _run("dciodvfy", path)
    return [line for line in result.stderr.splitlines() if line.startswith("Error")] or _failure(result)


def dsrdump_errors(path):
    """dsrdump only warns of a missing attribute, so warnings count. It cannot check UTF-8, and says so."""
    result = _run("dsrdump", "+U8", "+Pc", path)
    return [line for line in result.stderr.splitlines() if "ISO_IR 192" not in line] or _failure(result)


def pixelmed_errors(paths):
    """Per SR file. PixelMed is silent on a template that it does not know, so it must say that it ran."""
    if not PIXELMED_JAR.exists():
        missing("PixelMed (see .ci/install-tools)")
    launcher = Path(__file__).with_name("ValidateReports.java")
    result = _run("java", *JAVA_OPTIONS, "-cp", PIXELMED_JAR, launcher, *paths)
    assert result.returncode == 0, result.stderr
    proofs = ("Found Root Template TID_1500", "IOD validation complete")
    return {
        path: [line for line in verdict.splitlines() if line.startswith(("Error", "Warning"))]
        + [f"PixelMed did not say: {proof}" for proof in proofs if proof not in verdict]
        for path, verdict in zip(paths, result.stdout.split("\f")[:-1], strict=True)
    }


def dicom_errors(paths):
    """Every error in these SR and Encapsulated PDF files, from each validator that applies."""
    reports = [path for path in paths if dcmread(path, specific_tags=["Modality"]).Modality == "SR"]
    verdicts = [
        *((path, dciodvfy_errors(path)) for path in paths),
        *((path, dsrdump_errors(path)) for path in reports),
        *(pixelmed_errors(reports).items() if reports else ()),
    ]
    return [f"{path}: {error}" for path, errors in verdicts for error in errors]


def extract_pdf(path):
    """The PDF in an Encapsulated PDF file, as DCMTK reads it."""
    extracted = Path(f"{path}.extracted")
    assert not _failure(_run("dcm2pdf", path, extracted))
    return extracted.read_bytes()
