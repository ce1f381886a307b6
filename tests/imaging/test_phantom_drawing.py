from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from scipy.ndimage import uniform_filter

from retinode.errors import RetinodeError
from retinode.genes import EYE2GENE_CLASSES
from retinode.imaging.phantoms import GENE_SIGNS, Phantom, Sign, draw_bscans, draw_faf, draw_ir

GENE_WITH = {frozenset(signs): gene for gene, signs in GENE_SIGNS.items()}
EVERY_SIGN = GENE_WITH[frozenset(Sign)]


def draw_bscan(phantom, eye, columns, offset=0.0):
    return draw_bscans(phantom, eye, [offset], columns)[0]


DRAWINGS = pytest.mark.parametrize("draw", [draw_faf, draw_ir, draw_bscan])


def shrunk(image, size=128):
    return np.asarray(Image.fromarray(image).resize((size, size), Image.Resampling.BILINEAR), float)


def changed(first, second):
    """The pixels that plainly differ, at the size that the demonstration networks read."""
    return abs(shrunk(first) - shrunk(second)) > 25


def inner_surface(bscan):
    return (uniform_filter(bscan.astype(float), 3) > 55).argmax(axis=0)


def test_every_class_has_its_own_set_of_signs():
    assert sorted(GENE_WITH.values()) == list(EYE2GENE_CLASSES)
    assert all(GENE_WITH)


@pytest.mark.parametrize("sign", Sign)
@pytest.mark.parametrize("seed", range(3))
def test_each_sign_shows_in_every_modality_alone_and_among_the_others(sign, seed):
    pairs = [(None, GENE_WITH[frozenset([sign])]), (GENE_WITH[frozenset(Sign) - {sign}], EVERY_SIGN)]
    for genes in pairs:
        phantoms = [Phantom(seed, gene) for gene in genes]
        for draw in (draw_faf, draw_ir):
            assert changed(*(draw(phantom, "R", 128) for phantom in phantoms)).sum() > 40
        for bscans in zip(*(draw_bscans(p, "R", [-0.25, 0, 0.25], 128) for p in phantoms), strict=True):
            assert changed(*bscans).sum() > 40


@DRAWINGS
def test_a_gene_changes_nothing_but_its_lesion(draw):
    healthy, diseased = (draw(Phantom(1, gene), "R", 256) for gene in (None, "BEST1"))
    assert np.array_equal(healthy[:, :70], diseased[:, :70])
    assert np.array_equal(healthy[:, -70:], diseased[:, -70:])


@DRAWINGS
def test_signs_fade_with_expression(draw):
    healthy = draw(Phantom(2), "R", 128).astype(float)
    none, half, full = (
        abs(draw(Phantom(2, EVERY_SIGN, expression=expression), "R", 128) - healthy).mean()
        for expression in (0, 0.4, 1)
    )
    assert none < 0.01 < half < full


@DRAWINGS
def test_a_lookalike_has_lesions_that_differ_between_the_eyes(draw):
    right, left = (
        changed(draw(Phantom(3), eye, 128), draw(Phantom(3, lookalike=True), eye, 128)) for eye in "RL"
    )
    assert min(right.sum(), left.sum()) > 40
    assert (right ^ left[:, ::-1]).sum() > 40


@pytest.mark.parametrize("gene", [None, EVERY_SIGN])
@pytest.mark.parametrize("grade", range(1, 7))
def test_each_chew_feature_appears_at_its_grade_and_then_grows_smoothly(gene, grade):
    before, at, just_after, late = (
        draw_bscan(Phantom(4, gene, mactel_severity=grade + step), "R", 256) for step in (-0.01, 0, 0.01, 0.9)
    )
    assert changed(before, at).sum() >= 8
    assert changed(at, just_after).sum() == 0
    assert changed(at, late).sum() >= 8


def test_the_cavity_of_grade_zero_grows_with_severity():
    healthy = draw_bscan(Phantom(4), "R", 256).astype(int)
    areas = [
        (healthy - draw_bscan(Phantom(4, mactel_severity=severity), "R", 256) > 20).sum()
        for severity in (0, 0.3, 0.6, 0.9)
    ]
    assert areas[0] > 20
    assert np.all(np.diff(areas) > 0)


@pytest.mark.parametrize(("eye", "nasal"), [("R", 1), ("L", -1)])
def test_the_disc_is_nasal_and_mactel_is_temporal(eye, nasal):
    band = uniform_filter(draw_faf(Phantom(5), eye, 128), 7)[56:68, 16:-16]
    assert (band.min(axis=0).argmin() - 48) * nasal > 25
    mactel = changed(*(draw_bscan(Phantom(5, mactel_severity=s), eye, 256) for s in (None, 1.5)))
    assert (mactel.nonzero()[1].mean() - 64) * nasal < -5


@pytest.mark.parametrize(("draw", "native"), [(draw_faf, 768), (draw_ir, 768), (draw_bscan, 512)])
def test_a_small_drawing_looks_like_a_large_one_shrunk(draw, native):
    def at(size):
        return shrunk(draw(Phantom(6, "USH2A", mactel_severity=3.2), "L", size))

    small, large = at(256), at(native)
    assert abs(small - large).mean() < 2
    assert small.mean() == pytest.approx(large.mean(), abs=0.3)
    assert small[:4, :12].std() == pytest.approx(large[:4, :12].std(), rel=0.35)


@DRAWINGS
def test_a_visit_repeats_exactly_and_another_differs(draw):
    first, again, later = (draw(Phantom(7, "RS1", visit=visit), "R", 128) for visit in (0, 0, 1))
    assert np.array_equal(first, again)
    assert not np.array_equal(first, later)


def test_a_bscan_is_the_same_in_any_raster():
    assert np.array_equal(
        draw_bscans(Phantom(8), "R", [-1, 0.5], 128)[1], draw_bscan(Phantom(8), "R", 128, 0.5)
    )


def test_the_pit_lies_where_the_fovea_was_put_and_can_be_left_out():
    phantom = Phantom(9, fovea_offset_mm=(0.6, -0.5))
    offsets = np.linspace(-1, 1, 9)
    pitted, flat = (
        np.array([inner_surface(bscan) for bscan in draw_bscans(p, "R", offsets, 198)])
        for p in (phantom, replace(phantom, pit=False))
    )
    depth = uniform_filter(pitted - flat, (1, 9), output=float)
    line, column = np.unravel_index(depth.argmax(), depth.shape)
    assert depth.max() > 20
    assert offsets[line] == -0.5
    assert (column - 99) * 0.03 == pytest.approx(0.6, abs=0.12)


@settings(max_examples=40, deadline=None)
@given(
    st.builds(
        Phantom,
        seed=st.integers(0, 2**40),
        gene=st.none() | st.sampled_from(EYE2GENE_CLASSES),
        lookalike=st.booleans(),
        mactel_severity=st.none() | st.floats(0, 7, exclude_max=True),
        expression=st.floats(0, 1),
        fovea_offset_mm=st.tuples(st.floats(-2, 2), st.floats(-2, 2)),
        pit=st.booleans(),
        visit=st.integers(0, 9),
    ),
    st.sampled_from("RL"),
)
def test_no_phantom_is_blank_saturated_or_cut_off(phantom, eye):
    bscans = draw_bscans(phantom, eye, [-2.97, 0], 128)
    for image in (draw_faf(phantom, eye, 128), draw_ir(phantom, eye, 128), *bscans):
        assert image.dtype == np.uint8
        assert image.std() > 10
        assert np.mean((image == 0) | (image > 250)) < 0.01
    for bscan in bscans:
        assert 20 < inner_surface(bscan).min() <= inner_surface(bscan).max() < 330


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"seed": -1}, "negative"),
        ({"gene": "BRCA1"}, "BRCA1"),
        ({"mactel_severity": 7}, "below 7"),
        ({"mactel_severity": float("nan")}, "below 7"),
        ({"expression": 1.5}, "expression"),
        ({"fovea_offset_mm": (0, 3)}, "2 mm"),
    ],
)
def test_an_impossible_phantom_is_refused(fields, cause):
    with pytest.raises(RetinodeError, match=cause):
        Phantom(**{"seed": 0, **fields})
