"""A small file that claims to be huge is refused by name, in a process with little memory."""

import gzip
import os
import struct
import subprocess
import sys
import zlib

import imagecodecs
import nibabel
import numpy as np
import pydicom
import pytest
from pydicom import uid
from pydicom.encaps import encapsulate

from meaformer.lib.io.dicom_results import write_dicom_results
from meaformer.lib.io.images import read_image, write_image
from tests.io.scans import changed, labelled, save, scan, slices_of
from tests.io.test_dicom_labels import square, structure_set

UNDER_A_CAP = """
import resource, sys
from pathlib import Path
import pandas
from meaformer.lib.io.data_sets import open_lesions
from meaformer.lib.io.dicom_results import InputError, read_outlines
from meaformer.lib.io.images import read_image
ct = read_image(sys.argv[1])
resource.setrlimit(resource.RLIMIT_DATA, (500 << 20, 500 << 20))
for path in map(Path, sys.argv[2:]):
    try:
        if path.stem.endswith(("seg", "rtstruct")):
            print(path, [outline.region.voxels.shape for outline in read_outlines(path, ct)])
        elif path.suffix in (".csv", ""):
            print(*(case.reason for case in open_lesions(path, "all")[0]))
        else:
            read_image(path)
    except InputError as error:
        print(error)
"""
OVER, WRONG_SIZE = "over the limit", "damaged"
EXPECTED = {
    **dict.fromkeys(["huge.nii", "huge.nrrd", "huge.mha", "frames.dcm", "rows.dcm"], OVER),
    **dict.fromkeys(
        ["inflating.dcm", "bare-inflating.dcm", "frames-seg.dcm", "rows-seg.dcm"], OVER
    ),
    **dict.fromkeys(["DeepLesion", "lines.csv", "bytes.csv", "cells.csv"], OVER),
    **dict.fromkeys(["jpeg8.dcm", "jpegls.dcm", "jpeg2k.dcm", "endless.nii.gz"], WRONG_SIZE),
    "large.nii": "memory",
    "large.nii.gz": "memory",
    "wide-rtstruct.dcm": "[(1, 21, 27)]",
}


def write_plain_files(folder, volume):
    for name, side in [("huge.nii", 30_000), ("large.nii", 1200), ("endless.nii", 8)]:
        header = nibabel.Nifti1Header()
        header.set_data_shape((side,) * 3)
        header.set_data_dtype(np.int16)
        (folder / name).write_bytes(header.binaryblock + bytes(99))
        more = gzip.compress(bytes(2**20)) * 2000
        (folder / f"{name}.gz").write_bytes(gzip.compress(header.binaryblock) + more)
    for path in (folder / "huge.nrrd", folder / "huge.mha"):
        write_image(volume, path)
        path.write_bytes(path.read_bytes().replace(b"27 21 9", b"4000 4000 4000"))


def write_dicom_images(folder, image):
    changed([image], NumberOfFrames=10**9)[0].save_as(folder / "frames.dcm")
    changed([image], Rows=65535, Columns=65535)[0].save_as(folder / "rows.dcm")
    for codec, syntax, pixels, size in [
        ("jpeg8", uid.JPEGBaseline8Bit, image.pixel_array.astype(np.uint8), ">HH"),
        ("jpegls", uid.JPEGLSLossless, image.pixel_array, ">HH"),
        ("jpeg2k", uid.JPEG2000Lossless, image.pixel_array, ">II"),
    ]:
        stream = bytes(getattr(imagecodecs, f"{codec}_encode")(pixels))
        for sides in ((21, 27), (27, 21)):
            stream = stream.replace(struct.pack(size, *sides), struct.pack(size, 60_000, 60_000))
        (packed,) = changed([image], PixelData=encapsulate([stream]))
        packed["PixelData"].VR, packed.file_meta.TransferSyntaxUID = "OB", syntax
        packed.save_as(folder / f"{codec}.dcm")
    image.file_meta.TransferSyntaxUID = uid.DeflatedExplicitVRLittleEndian
    image.save_as(folder / "inflating.dcm")
    data, packer = (folder / "inflating.dcm").read_bytes(), zlib.compressobj(wbits=-15)
    zeros = packer.compress(bytes(2**20)) + packer.flush(zlib.Z_FULL_FLUSH)
    data = data[: 144 + int.from_bytes(data[140:144], "little")] + zeros * 2000
    (folder / "inflating.dcm").write_bytes(data)
    (folder / "bare-inflating.dcm").write_bytes(data[132:])


def write_outlines(folder, ct, image):
    seg = pydicom.dcmread(write_dicom_results(folder, ct, labelled(ct))[0])
    changed([seg], NumberOfFrames=10**9)[0].save_as(folder / "frames-seg.dcm")
    changed([seg], Rows=65535, Columns=65535)[0].save_as(folder / "rows-seg.dcm")
    image.update(structure_set(ct, square(-(10**6), 10**6, 3)))
    del image.PixelData
    image.save_as(folder / "wide-rtstruct.dcm")


def write_tables(folder):
    header = "case,patient,image,click\n"
    (folder / "lines.csv").write_text(header + "a,b,c,d\n" * 2_000_101)
    (folder / "cells.csv").write_text(header + "," * 10**6)
    with (folder / "bytes.csv").open("w") as file:
        file.truncate(2**30)
    picture = folder / "DeepLesion/Images_png/1/1.png"
    picture.parent.mkdir(parents=True)
    data = imagecodecs.png_encode(np.zeros((2, 2), np.uint16))
    chunk = b"IHDR" + struct.pack(">II", 60_000, 60_000) + data[24:29]
    picture.write_bytes(data[:12] + chunk + struct.pack(">I", zlib.crc32(chunk)) + data[33:])
    (folder / "DeepLesion/DL_info.csv").write_text(
        "File_name,Patient_index,Measurement_coordinates,Spacing_mm_px_,Train_Val_Test\n"
        "1_1.png,1,0 0 1 1 0 1 1 0,1 1 1,1\n"
    )


@pytest.fixture(scope="module")
def answers(tmp_path_factory):
    folder = tmp_path_factory.mktemp("oversized")
    slices = slices_of(scan(), folder)
    ct = read_image(save(slices, folder / "ct"))
    write_plain_files(folder, ct)
    write_dicom_images(folder, slices[0])
    write_outlines(folder, ct, slices[1])
    write_tables(folder)
    run = subprocess.run(
        [sys.executable, "-c", UNDER_A_CAP, folder / "ct", *(folder / name for name in EXPECTED)],
        capture_output=True,
        text=True,
        env=os.environ | {"OPENBLAS_NUM_THREADS": "1"},
    )
    assert run.returncode == 0, run.stderr
    return dict(zip(EXPECTED, run.stdout.splitlines(), strict=True))


@pytest.mark.parametrize("name", EXPECTED)
def test_oversized_input_is_refused_under_a_memory_cap(answers, name):
    assert name in answers[name] and EXPECTED[name] in answers[name]
