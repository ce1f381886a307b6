"""Install Retinode as its users do, outside the checkout, and run it.

The Dockerfile's own install, start and health commands run in a clean virtual environment, with its
paths moved into a temporary folder. That needs no Docker engine, and does not build the image.
"""

import json
import os
import re
import shutil
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

ROOT = Path(__file__).resolve().parents[1]


def instructions(stage: str, keyword: str, root: Path) -> list[str]:
    text = re.sub(r"(?=/(opt|etc|var/lib)/retinode)(?<![\w/])", str(root), (ROOT / "Dockerfile").read_text())
    (body,) = [part for part in text.split("\nFROM ") if part.partition("\n")[0].endswith(f" AS {stage}")]
    return re.findall(rf"^{keyword} (.*)$", body, re.MULTILINE)


def check_image_steps(root: Path, environment: dict[str, str]) -> None:
    source = root / "source"
    source.mkdir()
    for copy in instructions("build-cpu", "COPY", root):
        subprocess.run(["cp", "-r", *copy.split()[:-1], source], cwd=ROOT, check=True)
    for command in instructions("build-cpu", "RUN", root) + instructions("cpu", "RUN", root):
        subprocess.run(command, shell=True, cwd=source, env=environment, check=True)
    shutil.rmtree(source)
    assert not list(root.glob("opt/retinode/lib/*/site-packages/tensorflow*")), "The image holds TensorFlow."

    start = [
        word for key in ("ENTRYPOINT", "CMD") for word in json.loads(instructions("runtime", key, root)[0])
    ]
    health = json.loads(instructions("runtime", "HEALTHCHECK", root)[0].partition(" CMD ")[2])

    def is_healthy() -> bool:
        return subprocess.run(health, env=environment, capture_output=True, check=False).returncode == 0

    assert not is_healthy(), "The health check passes with no node running."
    with subprocess.Popen(start, cwd=root, env=environment) as node:
        try:
            deadline = time.monotonic() + 120
            while not is_healthy():
                assert node.poll() is None, "The node stopped."
                assert time.monotonic() < deadline, "The node never became healthy."
                time.sleep(0.5)
        finally:
            node.terminate()
    assert node.returncode == 0, "The node did not stop cleanly."


def check_installs(root: Path, environment: dict[str, str]) -> None:
    def run(*command: str | Path) -> None:
        subprocess.run(command, cwd=root, env=environment, check=True)

    run("pip", "wheel", "--quiet", "--no-deps", "--wheel-dir", "wheels", ROOT)
    for package in (*root.glob("wheels/*.whl"), f"git+{ROOT.as_uri()}"):
        run("pip", "uninstall", "--quiet", "--yes", "retinode")
        run("pip", "install", "--quiet", package)
        run("retinode", "demo")


if __name__ == "__main__":
    with TemporaryDirectory() as folder:
        scratch = Path(folder)
        (declared,) = instructions("runtime", "ENV", scratch)
        variables = os.environ | dict(pair.split("=") for pair in declared.split())
        path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
        variables["PATH"] = variables["PATH"].replace("$PATH", path)
        check_image_steps(scratch, variables)
        check_installs(scratch, variables)
    print("The image's steps, the wheel and the git URL all work.")
