"""Gene symbols and their HGNC IDs."""

import csv
from dataclasses import dataclass
from importlib.resources import files

LHON = "LHON"  # Leber hereditary optic neuropathy: one of Eye2Gene's classes, but a disease and no gene


@dataclass(frozen=True)
class Gene:
    symbol: str
    hgnc_id: str
    previous_symbols: tuple[str, ...]
    in_eye2gene: bool


def _read_genes() -> dict[str, Gene]:
    rows = csv.DictReader(files("retinode").joinpath("genes.csv").read_text().splitlines())
    return {
        row["symbol"]: Gene(
            row["symbol"], row["hgnc_id"], tuple(row["previous"].split()), bool(row["eye2gene"])
        )
        for row in rows
    }


GENES = _read_genes()  # the genes known to cause inherited retinal and optic nerve disease
EYE2GENE_CLASSES = tuple(sorted([LHON, *(gene.symbol for gene in GENES.values() if gene.in_eye2gene)]))


def is_gene_class(name: str) -> bool:
    return name in GENES or name == LHON
