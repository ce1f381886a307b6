"""How well the retina is cropped on real B-scans, and the pit found on phantoms.

python benchmarks/geometry.py BSCAN_FOLDER SHEET_FOLDER

Crops are written as contact sheets to be looked at, since the layer finder cannot judge itself.
"""

import sys
from collections import Counter
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from PIL import Image, ImageDraw

from retinode.findings import Modality
from retinode.genes import EYE2GENE_CLASSES
from retinode.imaging.files import read_headers
from retinode.imaging.fovea import centred_on_fovea, find_fovea, shows_optic_cup
from retinode.imaging.layers import find_layers
from retinode.imaging.phantoms import Phantom, make_study, save_study
from retinode.imaging.phantoms.anatomy import view_of
from retinode.imaging.preparation import crop_view
from retinode.imaging.selection import select
from retinode.manifest import ViewPreparation
from retinode.settings.selection import SelectionSettings

TILE, ACROSS, DOWN = 124, 10, 10
PHANTOMS_PER_KIND = 15


def contact_sheets(images: Path, out: Path) -> None:
    paths = sorted(images.rglob("*.jpeg"))
    out.mkdir(parents=True, exist_ok=True)
    cups = 0
    for start in range(0, len(paths), ACROSS * DOWN):
        sheet = Image.new("RGB", (ACROSS * (TILE + 2), DOWN * (TILE + 2)), "steelblue")
        for place, path in enumerate(paths[start : start + ACROSS * DOWN]):
            bscan = np.asarray(Image.open(path).convert("L"))
            cups += shows_optic_cup(find_layers(bscan))
            corner = place % ACROSS * (TILE + 2), place // ACROSS * (TILE + 2)
            sheet.paste(Image.fromarray(crop_view(bscan, ViewPreparation(size=TILE), None)), corner)
            ImageDraw.Draw(sheet).text(corner, str(start + place), "yellow")
        sheet.save(out / f"crops-{start:03}.png")
    print(f"{len(paths)} crops are in {out}; {cups} B-scans were taken for the optic disc.")


def pit_outcome(phantom: Phantom, lines: int) -> str:
    study = make_study(phantom, lines=lines, columns=384, eyes=["R"], modalities=[Modality.OCT])
    with TemporaryDirectory() as folder:
        (volume,) = select(read_headers(save_study(study, Path(folder)))[0], SelectionSettings()).scans
        if find_fovea(volume) is None:
            return "centre kept"
        error_mm = centred_on_fovea(volume).centre_mm + view_of(phantom, "R", "OCT").y
    return "within two B-scans" if phantom.pit and abs(error_mm) <= 2 * volume.step_mm else "WRONG"


def pits() -> None:
    rng = np.random.default_rng(2024)
    kinds = {"healthy": (0, 0, 1), "MacTel": (0, 1, 1), "MacTel and a gene": (1, 1, 1), "no pit": (1, 1, 0)}
    for kind, (has_gene, has_mactel, has_pit) in kinds.items():
        outcomes = Counter(
            pit_outcome(
                Phantom(
                    seed=int(rng.integers(10**5)),
                    gene=str(rng.choice(EYE2GENE_CLASSES)) if has_gene else None,
                    mactel_severity=rng.uniform(0, 7) if has_mactel else None,
                    fovea_offset_mm=(rng.uniform(-1, 1), rng.choice([-1, 1]) * rng.uniform(0.25, 1.2)),
                    pit=bool(has_pit),
                ),
                lines=(49, 97)[number % 2],
            )
            for number in range(PHANTOMS_PER_KIND)
        )
        print(f"{kind}: {dict(outcomes)}")


if __name__ == "__main__":
    contact_sheets(*map(Path, sys.argv[1:]))
    pits()
