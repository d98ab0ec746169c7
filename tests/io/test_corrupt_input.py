"""Whatever happens to a file, reading it gives a result or an InputError."""

import datetime
import json
import os
from contextlib import suppress

import numpy as np
import pydicom
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydicom.uid import ImplicitVRLittleEndian, RLELossless

from meaformer.lib.core.errors import InputError
from meaformer.lib.io import spellings
from meaformer.lib.io.data_sets import open_lesions
from meaformer.lib.io.dicom_results import read_outlines, write_dicom_results
from meaformer.lib.io.dicom_series import volume_from_datasets
from meaformer.lib.io.images import read_image, write_image
from meaformer.lib.io.lesion_table import BadCase
from meaformer.lib.io.masks import read_mask
from meaformer.lib.io.rtstruct import read_rtstruct
from meaformer.lib.io.seg import read_seg
from meaformer.lib.io.sr import read_sr
from meaformer.lib.io.tables import read_table, write_table
from tests.io.scans import enhanced, labelled, scan, slices_of
from tests.io.test_dicom_labels import square, structure_set

pytestmark = pytest.mark.filterwarnings("ignore")

EXAMPLES = int(os.environ.get("MEAFORMER_FUZZ_EXAMPLES", 25))
JUNK = st.binary(max_size=4) | st.sampled_from(
    [b"\xff" * 4, bytes(4), b"nan", b"-1", b"9e99", b'"']
)
EDITS = st.lists(
    st.tuples(st.randoms(use_true_random=True), JUNK, st.booleans()), min_size=1, max_size=3
)
IMAGES = ["scan.nii", "scan.nii.gz", "scan.nrrd", "scan.mha"]
IMAGES += ["explicit.dcm", "implicit.dcm", "rle.dcm", "enhanced.dcm"]


@pytest.fixture(scope="module")
def samples(tmp_path_factory):
    folder = tmp_path_factory.mktemp("samples")
    slices = slices_of(scan(), folder)
    ct = volume_from_datasets(slices)
    for name in IMAGES[:4]:
        write_image(ct, folder / name)
    enhanced(slices[:2]).save_as(folder / "enhanced.dcm")
    slices[0].save_as(folder / "explicit.dcm")
    slices[1].file_meta.TransferSyntaxUID = ImplicitVRLittleEndian
    slices[1].save_as(folder / "implicit.dcm")
    slices[2].compress(RLELossless)
    slices[2].save_as(folder / "rle.dcm")
    write_dicom_results(folder, ct, labelled(ct)[2:])
    slices[3].update(structure_set(ct, square(2, 9, 3)))
    del slices[3].PixelData
    slices[3].save_as(folder / "rtstruct.dcm")
    (folder / "table.csv").write_text('Reads\nid;date;x\n"a";15/01/2024;1.234,5\nb;3 May 2024;-2\n')
    return folder, ct


def corrupted(path, edits, within=10_000):
    data = bytearray(path.read_bytes())
    for random, junk, overwrite in edits:
        at = random.randrange(min(len(data), within))
        data[at : at + (len(junk) if overwrite else 1)] = junk
    target = path.with_name(f"corrupt-{path.name}")
    target.write_bytes(data)
    return target


@pytest.mark.parametrize("name", IMAGES)
@settings(max_examples=EXAMPLES)
@given(EDITS)
def test_a_corrupt_image_or_mask(samples, name, edits):
    folder, ct = samples
    path = corrupted(folder / name, edits, within=2000 if name.endswith(".dcm") else 400)
    with suppress(InputError):
        assert read_image(path).geometry.pixel_area_mm2 > 0
    with suppress(InputError):
        assert read_mask(path, ct.geometry).shape == ct.hu.shape


@pytest.mark.parametrize("name", ["seg.dcm", "rtstruct.dcm"])
@settings(max_examples=EXAMPLES)
@given(EDITS)
def test_corrupt_outlines(samples, name, edits):
    folder, ct = samples
    with suppress(InputError):
        for outline in read_outlines(corrupted(folder / name, edits), ct):
            assert outline.region.mask().sum() == outline.region.voxels.sum() > 0


@settings(max_examples=EXAMPLES)
@given(EDITS)
def test_a_corrupt_report(samples, edits):
    folder, ct = samples
    try:
        report = pydicom.dcmread(corrupted(folder / "sr.dcm", edits))
    except Exception:
        return
    with suppress(InputError):
        assert all(0 <= axes.measurement.slice < 9 for axes in read_sr(report, ct))


@settings(max_examples=EXAMPLES)
@given(EDITS)
def test_a_corrupt_table(samples, edits):
    with suppress(InputError):
        table = read_table(corrupted(samples[0] / "table.csv", edits), ["id", "date", "x"])
        assert len(table.numbers("x")) == len(table.dates("date")) == len(table.frame)


@pytest.mark.parametrize("name", IMAGES[1:4])
@settings(max_examples=EXAMPLES)
@given(st.integers(450, 9000), st.binary(min_size=1, max_size=3))
def test_corrupt_compressed_voxels_are_never_read_as_others(samples, name, at, junk):
    folder, ct = samples
    data = bytearray((folder / name).read_bytes())
    data[at % len(data) : at % len(data) + len(junk)] = junk
    (folder / f"corrupt-{name}").write_bytes(data)
    with suppress(InputError):
        assert np.array_equal(read_image(folder / f"corrupt-{name}").hu, ct.hu)


@pytest.mark.parametrize("name", ["explicit.dcm", "implicit.dcm"])
@settings(max_examples=EXAMPLES)
@given(EDITS)
def test_skimming_a_header_agrees_with_pydicom(samples, name, edits):
    path = corrupted(samples[0] / name, edits, within=1300)
    try:
        skimmed, parsed = read_image(path), volume_from_datasets([pydicom.dcmread(path)])
    except Exception:
        return
    assert np.array_equal(skimmed.hu, parsed.hu) and skimmed.geometry.same_grid(parsed.geometry)


VALUES = st.sampled_from([None, "", "x", 0, 1, 2, 8, 32, 65535, -1, 1e300, 1e-300, float("nan")])


@pytest.mark.parametrize("name", ["explicit", "rle", "enhanced", "seg", "rtstruct", "sr"])
@settings(max_examples=EXAMPLES)
@given(st.randoms(use_true_random=True), VALUES, st.sampled_from([0, 1, 2, 3, 6]))
def test_any_one_attribute_may_hold_anything(samples, name, random, value, count):
    folder, ct = samples
    dataset = pydicom.dcmread(folder / f"{name}.dcm")
    element = random.choice(list(dataset.iterall()))
    with suppress(Exception):
        element.value = [value] * count if count != 1 else value
    with suppress(InputError):
        if name == "sr":
            assert all(0 <= axes.measurement.slice < 9 for axes in read_sr(dataset, ct))
        elif read := {"seg": read_seg, "rtstruct": read_rtstruct}.get(name):
            assert all(0 < outline.region.volume_mm3 < 1e4 for outline in read(dataset, ct))
        else:
            assert volume_from_datasets([dataset]).geometry.slab_depths_mm.min() > 0


WORDS = st.sampled_from(["1", "2", "tumour", "CT", "a and b", "²", "0/1.png", ""])
JSON = st.recursive(
    st.none() | st.integers() | st.floats() | WORDS,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(WORDS, inner, max_size=3),
    max_leaves=6,
)


@settings(max_examples=EXAMPLES)
@given(JSON, JSON)
def test_any_description_of_a_data_set(samples, labels, channels):
    index = samples[0] / "dataset.json"
    index.write_text(json.dumps({"labels": labels, "channel_names": channels}))
    with pytest.raises(InputError, match=r"dataset\.json|no labelled scans"):
        open_lesions(index, "train")


CELLS = st.text("0123456789.,;-+e /\\:\0'_²٣", max_size=12) | st.sampled_from(
    ["scan.nii", "3 4 5", "1e308 1 1", "1 2 3 4", "yes", "NA", "x" * 300]
)


@settings(max_examples=EXAMPLES)
@given(st.dictionaries(st.sampled_from(["image", "click", "mask", "box", "node", "series"]), CELLS))
def test_any_row_of_a_lesion_table(samples, cells):
    row = {"case": "a", "patient": "p", "image": "scan.nii", "click": "3 4 5", "box": "1 2 6 7"}
    write_table(samples[0] / "lesions.csv", list(row | cells), [row | cells])
    with suppress(InputError):
        (case,) = open_lesions(samples[0] / "lesions.csv")[0]
        assert case.reason if isinstance(case, BadCase) else np.isfinite(case.click_ijk).all()


@settings(max_examples=EXAMPLES)
@given(CELLS)
def test_any_cell_is_a_finite_number_a_date_or_refused(samples, cell):
    write_table(samples[0] / "cell.csv", ["id", "x"], [["a", cell]])
    with suppress(InputError):
        assert not np.isinf(read_table(samples[0] / "cell.csv", ["x"]).numbers("x")).any()
    with suppress(InputError):
        assert len(read_table(samples[0] / "cell.csv", ["x"]).dates("x")) == 1


@settings(max_examples=EXAMPLES)
@given(
    st.dates(datetime.date(1970, 1, 1), datetime.date(2060, 1, 1)),
    st.sampled_from(
        ["%d/%m/%Y", "%m/%d/%y", "%d.%m.%y", "%y-%m-%d", "%Y%m%d", "%d-%b-%y", "%B %d %Y"]
    ),
    st.integers(-(10**9), 10**9),
    st.sampled_from([",.", ".,", " ,", "'."]),
)
def test_the_true_value_is_among_a_spellings_readings(date, form, thousandths, marks):
    assert date in spellings.date_readings(date.strftime(form)).values()
    spelled = f"{thousandths / 1000:,.3f}".translate(str.maketrans(",.", marks))
    assert spellings.number_readings(spelled)[marks[1]] == thousandths / 1000
