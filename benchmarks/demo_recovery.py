"""How often a bundle recovers what was planted in unseen phantoms, from DICOM files to Findings.

python benchmarks/demo_recovery.py [--bundle FOLDER] [--phantoms 50]
"""

import argparse
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from retinode.bundle import Bundle
from retinode.findings import Alert, Findings, Indication
from retinode.genes import EYE2GENE_CLASSES
from retinode.imaging.files import read_headers
from retinode.imaging.phantoms import Phantom, make_study, save_study
from retinode.imaging.selection import select
from retinode.inference.analysis import analyse
from retinode.inference.models import Models
from retinode.settings.selection import SelectionSettings

TARGET = 0.9
RASTERS = ((49, 512), (49, 384), (49, 1024), (97, 512), (49, 512))  # lines, columns


def findings_of(phantom: Phantom, models: Models) -> Findings:
    lines, columns = RASTERS[phantom.seed % len(RASTERS)]
    with TemporaryDirectory() as folder:
        save_study(make_study(phantom, lines=lines, columns=columns), Path(folder))
        files, _ = read_headers([Path(folder)])
        return analyse(select(files, SelectionSettings()), frozenset(Indication), models)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--bundle", default="demo")
    parser.add_argument("--phantoms", type=int, default=50)
    parser.add_argument("--first-seed", type=int, default=5000)
    options = parser.parse_args()
    models = Models.load(Bundle.open(options.bundle))
    rng = np.random.default_rng(options.first_seed)
    genes = np.resize(rng.permutation(EYE2GENE_CLASSES), options.phantoms).tolist()
    phantoms = [
        Phantom(seed, gene, mactel_severity=rng.uniform(0, 7), visit=seed % 3)
        for seed, gene in enumerate(genes, options.first_seed)
    ]
    studies = [(phantom, findings_of(phantom, models)) for phantom in phantoms]

    gene = np.array([found.genes.shortlist[0] == planted.gene for planted, found in studies])
    grade = np.array(
        [found.mactel.R.grade == found.mactel.L.grade == planted.grade for planted, found in studies]
    )
    counts = {
        "Planted gene ranked first": gene,
        "Planted grade in both eyes": grade,
        "Gene and grade together": gene & grade,
        "Screened as IRD": [found.screener.suggests_ird for _, found in studies],
        "Planted gene in the set": [
            planted.gene in found.genes.conformal_set.genes for planted, found in studies
        ],
        "Empty set": [not found.genes.conformal_set.genes for _, found in studies],
        "Flagged as unfamiliar": [Alert.UNFAMILIAR_SCAN in found.alerts for _, found in studies],
    }
    for name, hits in counts.items():
        print(f"{name:28}{sum(hits):3} of {len(hits)}")
    if (gene & grade).mean() < TARGET:
        sys.exit(f"Below the target of {TARGET:.0%}.")


if __name__ == "__main__":
    main()
