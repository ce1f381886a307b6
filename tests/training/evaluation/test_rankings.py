import csv
import io

import pytest
from hypothesis import given
from hypothesis import strategies as st

from retinode.errors import RetinodeError
from retinode.findings import Findings, GeneFindings, ModelIdentity
from retinode.training.evaluation.exomiser import Candidate, prioritise
from retinode.training.evaluation.rankings import read_ranking

EXOMISER = """\
#RANK\tID\tGENE_SYMBOL\tMOI\tEXOMISER_GENE_COMBINED_SCORE\tHUMAN_PHENO_EVIDENCE
1\tUSH2A_AR\tUSH2A\tAR\t0.9500\tUsher syndrome, type 2A (OMIM:276901): a, b, c, d, e, f, g
2\tAIPL1_AR\tAIPL1\tAR\t0.9000\t=1+1
3\tC2orf71_AR\tC2orf71\tAR\t0.6000\t
4\tUSH2A_AD\tUSH2A\tAD\t0.1000\t
"""


@pytest.fixture
def findings(tmp_path):
    scores = {"PCARE": 0.9, "USH2A": 0.1}
    genes = GeneFindings(
        probabilities=scores, raw_probabilities=scores, calibrated=False, conformal_set=None, scans=()
    )
    model = ModelIdentity(software_version="1", bundle_hash="", tasks={}, engine="", precision="")
    found = Findings(demonstration=True, route=(), genes=genes, model=model)
    (path := tmp_path / "findings.json").write_text(found.model_dump_json())
    return path


@pytest.mark.parametrize("text", [EXOMISER, EXOMISER.replace("\t", ";").replace("0.", "0,")])
def test_prioritise_moves_known_genes_and_says_that_it_is_unvalidated(text, findings, retinode, tmp_path):
    (tmp_path / "genes.tsv").write_text(text)

    said = retinode("prioritise", tmp_path / "genes.tsv", findings).stdout

    rows = list(csv.DictReader(io.StringIO(said), delimiter="\t"))
    assert [(row["ID"], row["#RANK"], row["EXOMISER_RANK"], row["IMAGE_PROBABILITY"]) for row in rows] == [
        ("C2orf71_AR", "1", "3", "0.9"),
        ("AIPL1_AR", "2", "2", ""),
        ("USH2A_AR", "3", "1", "0.1"),
        ("USH2A_AD", "4", "4", "0.1"),
    ]
    assert rows[0]["RERANKING"] == "unvalidated, demonstration"
    assert rows[1]["HUMAN_PHENO_EVIDENCE"] == "'=1+1"


def test_prioritise_names_bad_input_and_never_overwrites_it(findings, retinode, tmp_path):
    (genes := tmp_path / "genes.tsv").write_text(EXOMISER)
    with pytest.raises(RetinodeError, match="is an input"):
        retinode("prioritise", genes, findings, "--out", genes)
    with pytest.raises(RetinodeError, match="is not a findings"):
        retinode("prioritise", genes, genes)
    genes.write_text(EXOMISER.replace("0.6000", "6000"))
    with pytest.raises(RetinodeError, match=r"row 4: .* from 0 to 1"):
        retinode("prioritise", genes, findings)


@given(st.lists(st.tuples(st.sampled_from("ABCXYZ"), st.floats(0, 1))), st.permutations([0, 0.3, 0.7]))
def test_a_gene_that_the_model_does_not_know_keeps_its_place(scored, probabilities):
    before = [Candidate(gene, rank, score, {}) for rank, (gene, score) in enumerate(scored)]

    after = prioritise(before, dict(zip("ABC", probabilities, strict=True)))

    assert sorted(after, key=lambda each: each.rank) == before
    assert all(each.rank == place for place, each in enumerate(after) if each.gene in "XYZ")


def test_every_form_of_a_ranking_reads_alike(tmp_path):
    (tmp_path / "007-exomiser.genes.tsv").write_text(EXOMISER)
    (tmp_path / "long.csv").write_text("Patient;Gene;Rank\n7;pcare;3\n7;USH2A;1\n7;AIPL1;2\n")
    (tmp_path / "wide.csv").write_text(
        "patient_id,Choice 1,Choice 2,Choice 3,Choice 4\n007,Ush2a,AIPL1,C2orf71,\n"
    )

    for path in (tmp_path, tmp_path / "long.csv", tmp_path / "wide.csv"):
        assert read_ranking(path).ranks == {"7": {"ush2a": 1, "aipl1": 2, "pcare": 3}}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("patient_id,gene_1\nA,CHM\nA,RHO\n", "row 3: This patient has an earlier row"),
        ("patient_id,gene,rank\nA,CHM,1\nA,CHM,2\n", "row 3: CHM is ranked twice"),
        ("patient_id,gene,rank\nA,CHM,first\n", "row 2: rank 'first'"),
        ("patient_id,gene\nA,CHM\n", "needs the columns gene and rank"),
    ],
)
def test_an_ambiguous_ranking_is_refused(text, message, tmp_path):
    (tmp_path / "ranking.csv").write_text(text)
    with pytest.raises(RetinodeError, match=message):
        read_ranking(tmp_path / "ranking.csv")
