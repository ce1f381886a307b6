import csv

import numpy as np
import pytest
from PIL import Image
from typer.testing import CliRunner

from retinode.cli import app
from retinode.imaging.phantoms import Phantom, draw_faf, draw_ir

GENES = ["ABCA4", "ABCA4", "BEST1", "CHM", "RPGR", "RS1", "USH2A", None]


@pytest.fixture(scope="module", autouse=True)
def site_key(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("RETINODE_COHORT_KEY", str(tmp_path_factory.getbasetemp() / "evaluation.key"))
        yield


@pytest.fixture(scope="session")
def retinode():
    return lambda *arguments: CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)


@pytest.fixture(scope="session")
def write_rows():
    def write(path, rows):
        with path.open("w", newline="") as file:
            writer = csv.DictWriter(file, list(rows[0]))
            writer.writeheader()
            writer.writerows(rows)
        return path

    return write


@pytest.fixture(scope="session")
def clinic(tmp_path_factory):
    """Rows for 96 phantoms with faint signs. One in eight has a look-alike, and one in three no IR image."""
    folder, rows = tmp_path_factory.mktemp("clinic"), []
    for seed in range(96):
        gene = GENES[seed % len(GENES)]
        phantom = Phantom(seed, gene, lookalike=gene is None, expression=0.65)
        for modality, draw in [("faf", draw_faf), ("ir", draw_ir)][: 2 if seed % 3 else 1]:
            Image.fromarray(draw(phantom, "R", 128)).save(path := folder / f"{seed}-{modality}.png")
            rows.append(
                {
                    "path": path,
                    "patient_id": f"P{seed}",
                    "label": gene or "uveitis",
                    "modality": modality,
                    "family_id": f"F{seed // 2}",
                    "site": ["Leeds", "LEEDS", "<b>$Bonn_$"][seed % 3],
                    "age": int(np.random.default_rng(seed).integers(5, 80)),
                    "name": f"Name {seed}",
                }
            )
    return rows
