"""Independent checks of DICOM reports. Each gives a list of errors, so an empty list is a pass."""

import subprocess
from pathlib import Path

from pydicom import dcmread

from retinode.service.acceptance.validators import DCIODVFY, DSRDUMP, JAVA, PIXELMED
from tests.support.outside import missing, require_tool


def dciodvfy_errors(path):
    require_tool("dciodvfy")
    return DCIODVFY.errors(path)


def dsrdump_errors(path):
    require_tool("dsrdump")
    return DSRDUMP.errors(path)


def pixelmed_errors(paths):
    """Per SR file, in one run, since PixelMed is slow to start."""
    if not PIXELMED.is_installed:
        missing("PixelMed and Java (see .ci/install-tools)")
    command = [*JAVA, Path(__file__).with_name("ValidateReports.java"), *paths]
    output = subprocess.run(command, capture_output=True, text=True, errors="replace", check=True).stdout
    return dict(zip(paths, map(PIXELMED.errors_in, output.split("\f")[:-1]), strict=True))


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
    subprocess.run([require_tool("dcm2pdf"), path, extracted], check=True)
    return extracted.read_bytes()
