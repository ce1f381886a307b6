"""Every figure of docs/performance.md, as a Markdown table.

    python -m benchmarks.speed FOLDER KERMANY_FOLDER [SECTION...]

FOLDER keeps the full-size networks and the drawn studies, about 4 GB, which the first run builds.
Run it on a quiet machine. Each section has a process of its own, so that none meets another's memory.
"""

import argparse
import os
import platform
import subprocess
import sys
import time
from importlib import import_module
from pathlib import Path

SECTIONS = {
    "build": "benchmarks.speed_study:build",
    "study": "benchmarks.speed_study:standard_study",
    "answers": "benchmarks.speed_answers:same_answers",
    "node": "benchmarks.speed_node:node",
    "waits": "benchmarks.speed_waits:waits",
    "intake": "benchmarks.intake:main",
    "soak": "benchmarks.speed_node:soak",
}
DEFAULT = [name for name in SECTIONS if name != "soak"]


def processor() -> str:
    from retinode.inference.compilation import has_bfloat16
    from retinode.inference.threads import CORES

    described = Path("/proc/cpuinfo")
    lines = described.read_text().splitlines() if described.exists() else []
    name = next((line.partition(": ")[2] for line in lines if "model name" in line), platform.processor())
    return f"{CORES} cores of {name}, {'with' if has_bfloat16() else 'without'} bfloat16"


def run_section(name: str, options: argparse.Namespace) -> None:
    module, _, function = SECTIONS[name].partition(":")
    section = getattr(import_module(module), function)
    if name == "intake":  # it prints a table of its own
        sys.argv[1:] = []
        print(flush=True)
        section()
        return
    for row in section(options) or ():
        print(f"| {' | '.join(row)} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=lambda text: Path(text).absolute())
    parser.add_argument("kermany", type=Path)
    parser.add_argument("sections", nargs="*", help=f"of {', '.join(SECTIONS)}; all but soak unless named")
    parser.add_argument("--rounds", type=int, default=3, help="of the standard study")
    parser.add_argument("--studies", type=int, help="through the node: 10, or 500 for the soak")
    parser.add_argument("--quiet", type=float, default=8, help="the node's quiet period, in seconds")
    parser.add_argument("--bundle", help="for the node and the soak, in place of the full-size one")
    parser.add_argument("--only", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if unknown := set(options.sections) - set(SECTIONS):
        parser.error(f"there is no section {unknown.pop()}")
    if options.only:
        run_section(options.only, options)
        return
    print(f"{processor()}; load {os.getloadavg()[0]:.1f} at the start.\n")
    print("| What | Measured | Target |\n| --- | --- | --- |", flush=True)
    failed = []
    for name in options.sections or DEFAULT:
        start = time.monotonic()
        if subprocess.run([sys.executable, "-m", __spec__.name, *sys.argv[1:], "--only", name]).returncode:
            failed.append(name)
        print(f"({name} took {time.monotonic() - start:.0f} s)", file=sys.stderr)
    if failed:
        sys.exit(f"Failed: {', '.join(failed)}")


if __name__ == "__main__":
    main()
