import csv

import pytest

from retinode.genes import EYE2GENE_CLASSES, GENES, LHON, is_gene_class
from tests.support.outside import installed, shared


@pytest.fixture(scope="module")
def hgnc():
    with installed("hgnc_entries.tsv").open(encoding="utf-8", newline="") as table:
        rows = csv.DictReader(table, delimiter="\t", quoting=csv.QUOTE_NONE)
        return {row["Approved symbol"]: row for row in rows if row["Status"] == "Approved"}


def test_every_symbol_is_approved_and_has_its_hgnc_id(hgnc):
    ours = {symbol: gene.hgnc_id for symbol, gene in GENES.items()}
    assert ours == {symbol: hgnc[symbol]["HGNC ID"] for symbol in GENES}


def test_every_previous_symbol_is_one_that_hgnc_lists_for_that_gene(hgnc):
    unlisted = {
        (symbol, previous)
        for symbol, gene in GENES.items()
        for previous in gene.previous_symbols
        if previous not in hgnc[symbol]["Previous symbols"].split(", ")
    }
    assert not unlisted


def test_no_previous_symbol_is_another_listed_gene():
    assert not {previous for gene in GENES.values() for previous in gene.previous_symbols} & GENES.keys()


def test_the_classes_are_the_63_of_eye2gene_in_their_order():
    assert len(EYE2GENE_CLASSES) == 63
    assert list(EYE2GENE_CLASSES) == shared("facts/genes.txt").read_text().split()


def test_lhon_is_a_class_but_no_gene(hgnc):
    assert is_gene_class(LHON)
    assert LHON not in GENES
    assert LHON not in hgnc
