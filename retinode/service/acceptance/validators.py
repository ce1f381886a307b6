"""Other people's DICOM validators, where they are installed. Two of them exit with 0 on an error."""

import shutil
import subprocess
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

PIXELMED_JAR = Path("/usr/share/java/pixelmed.jar")
JAVA = (
    "java",
    # PixelMed's stylesheets are past Java 17's default XPath limits.
    *(f"-Djdk.xml.xpath{limit}Limit=0" for limit in ("ExprOp", "ExprGrp", "TotalOp")),
    *("-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC"),  # quicker for a short run
    *("-cp", str(PIXELMED_JAR)),
)


@dataclass(frozen=True)
class Validator:
    name: str
    command: Sequence[str]
    errors_in: Callable[[str], list[str]]
    stream: str = "stderr"
    reads_pdf_objects: bool = False

    @property
    def is_installed(self) -> bool:
        has_jar = str(PIXELMED_JAR) not in self.command or PIXELMED_JAR.exists()
        return has_jar and shutil.which(self.command[0]) is not None

    def errors(self, path: Path) -> list[str]:
        run = subprocess.run(
            [*self.command, path], capture_output=True, text=True, errors="replace", check=False
        )
        failure = [f"exit status {run.returncode}: {run.stderr[-500:]}"] if run.returncode else []
        return self.errors_in(getattr(run, self.stream)) or failure


def _dciodvfy_errors(output: str) -> list[str]:
    return [line for line in output.splitlines() if line.startswith("Error")]


def _dsrdump_errors(output: str) -> list[str]:
    """It only warns of a missing attribute, so warnings count. It cannot check UTF-8, and says so."""
    return [line for line in output.splitlines() if "ISO_IR 192" not in line]


def _pixelmed_errors(output: str) -> list[str]:
    """It is silent on a template that it does not know, so it must say that it ran."""
    proofs = ("Found Root Template TID_1500", "IOD validation complete")
    return [
        *(line for line in output.splitlines() if line.startswith(("Error", "Warning"))),
        *(f"PixelMed did not say: {proof}" for proof in proofs if proof not in output),
    ]


DCIODVFY = Validator("dciodvfy", ["dciodvfy"], _dciodvfy_errors, reads_pdf_objects=True)
DSRDUMP = Validator("dsrdump", ["dsrdump", "+U8", "+Pc"], _dsrdump_errors)
PIXELMED = Validator(
    "PixelMed", [*JAVA, "com.pixelmed.validate.DicomSRValidator"], _pixelmed_errors, "stdout"
)
VALIDATORS = (DCIODVFY, DSRDUMP, PIXELMED)
