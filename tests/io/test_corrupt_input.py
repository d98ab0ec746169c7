"""Whatever happens to a file, reading it gives a result or an InputError, in bounded memory."""

import os
import subprocess
import sys
import zlib
from contextlib import suppress

import nibabel
import pydicom
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydicom.uid import DeflatedExplicitVRLittleEndian, ImplicitVRLittleEndian, RLELossless

from meaformer.lib.core.errors import InputError
from meaformer.lib.io.dicom_results import read_outlines, write_dicom_results
from meaformer.lib.io.dicom_series import volume_from_datasets
from meaformer.lib.io.images import read_image, write_image
from meaformer.lib.io.masks import read_mask
from meaformer.lib.io.sr import read_sr
from meaformer.lib.io.tables import read_table
from tests.io.scans import changed, enhanced, labelled, scan, slices_of
from tests.io.test_dicom_labels import square, structure_set

pytestmark = pytest.mark.filterwarnings("ignore")

EXAMPLES = int(os.environ.get("MEAFORMER_FUZZ_EXAMPLES", 40))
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


UNDER_A_CAP = """
import resource, sys
from meaformer.lib.io.images import InputError, read_image
resource.setrlimit(resource.RLIMIT_DATA, (400 << 20, 400 << 20))
for path in sys.argv[1:]:
    try:
        read_image(path)
    except InputError as error:
        print(error)
"""


def test_oversized_input_is_refused_under_a_memory_cap(samples, tmp_path):
    folder, _ = samples
    for name, side in [("huge.nii", 30_000), ("large.nii", 1200)]:
        header = nibabel.Nifti1Header()
        header.set_data_shape((side,) * 3)
        (tmp_path / name).write_bytes(header.binaryblock + bytes(99))
    for suffix in (".nrrd", ".mha"):
        data = (folder / f"scan{suffix}").read_bytes()
        (tmp_path / f"huge{suffix}").write_bytes(data.replace(b"27 21 9", b"4000 4000 4000"))
    image = pydicom.dcmread(folder / "explicit.dcm")
    changed([image], NumberOfFrames=10**9)[0].save_as(tmp_path / "huge.dcm")
    image.file_meta.TransferSyntaxUID = DeflatedExplicitVRLittleEndian
    image.save_as(tmp_path / "inflating.dcm")
    data, packer = (tmp_path / "inflating.dcm").read_bytes(), zlib.compressobj(wbits=-15)
    zeros = packer.compress(bytes(2**20)) + packer.flush(zlib.Z_FULL_FLUSH)
    meta_end = 144 + int.from_bytes(data[140:144], "little")
    (tmp_path / "inflating.dcm").write_bytes(data[:meta_end] + zeros * 2000)
    paths = sorted(tmp_path.iterdir())
    run = subprocess.run(
        [sys.executable, "-c", UNDER_A_CAP, *paths],
        capture_output=True,
        text=True,
        env=os.environ | {"OPENBLAS_NUM_THREADS": "1"},
    )
    assert run.returncode == 0, run.stderr
    for path, line in zip(paths, run.stdout.splitlines(), strict=True):
        assert ("memory" if path.name == "large.nii" else "over the limit") in line
