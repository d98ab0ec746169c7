"""Reading, writing and measuring at the usual size and at ten times it, beside SimpleITK.

python -m benchmarks.reading [DICOM_FOLDER...]

The files are in the page cache. A task under a second is the best of three turns. Memory is the
rise in the peak, as a multiple of the scan's size as 16-bit voxels. Linux only.
"""

import re
import shutil
import subprocess
import sys
import time
from functools import partial
from itertools import product
from pathlib import Path
from tempfile import TemporaryDirectory

import imagecodecs
import numpy as np
import pydicom
import SimpleITK as sitk
from pydicom.encaps import encapsulate
from pydicom.uid import JPEGLSLossless

from meaformer import Geometry, Measurer, Volume, generate_patient, read_image
from meaformer.cli._printing import print_tables
from meaformer.lib.io.dicom_results import read_outlines, write_dicom_results
from meaformer.lib.io.images import write_image
from meaformer.lib.io.labels import LabelledLesion
from meaformer.lib.io.masks import read_mask, write_mask
from meaformer.lib.io.tables import write_table
from meaformer.lib.phantoms.dicom import write_series

TILE_KJI = (100, 512, 512)
SLICES_AND_LESIONS = ((300, 10), (3000, 100))
# A child's getrusage would give this parent's peak.
COMMAND = """
import atexit, sys
from meaformer.cli import main
atexit.register(lambda: print(open("/proc/self/status").read()))
main(sys.argv[1:])
"""


def peak_bytes(status):
    return int(re.search(r"VmHWM:\s+(\d+)", status)[1]) * 1024


def timed(work):
    """The best time, and the last turn's rise in memory."""
    times, status = [], Path("/proc/self/status")
    while len(times) < 3 and min(times, default=0) < 1:
        Path("/proc/self/clear_refs").write_text("5")
        before, start = peak_bytes(status.read_text()), time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return min(times), peak_bytes(status.read_text()) - before


def row(task, volume, ours, itk=None):
    seconds, rise = timed(ours)
    cells = [task, str(len(volume.hu)), f"{seconds * 1e3:,.0f}", f"{rise / volume.hu.nbytes:.1f}"]
    if itk is None:
        return [*cells, "", "", ""]
    theirs, rise = timed(itk)
    return [
        *cells,
        f"{theirs * 1e3:,.0f}",
        f"{rise / volume.hu.nbytes:.1f}",
        f"{theirs / seconds:.1f}×",
    ]


def command_row(task, volume, *arguments):
    start = time.perf_counter()
    status = subprocess.check_output([sys.executable, "-c", COMMAND, *arguments], text=True)
    spent_ms, peak = (time.perf_counter() - start) * 1e3, peak_bytes(status) / volume.hu.nbytes
    return [task, str(len(volume.hu)), f"{spent_ms:,.0f}", f"{peak:.1f}", "", "", ""]


def read_with_itk(path):
    return sitk.ReadImage(
        sitk.ImageSeriesReader.GetGDCMSeriesFileNames(str(path)) if path.is_dir() else path
    )


def reading_row(task, volume, path):
    if len(volume.hu) < 1000:
        image = read_with_itk(path)
        assert np.array_equal(read_image(path).hu, sitk.GetArrayViewFromImage(image))
    return row(task, volume, partial(read_image, path), partial(read_with_itk, path))


def as_jpeg_ls(source, target):
    target.mkdir()
    for path in source.iterdir():
        dataset = pydicom.dcmread(path)
        dataset.PixelData = encapsulate([imagecodecs.jpegls_encode(dataset.pixel_array)])
        dataset["PixelData"].VR, dataset.file_meta.TransferSyntaxUID = "OB", JPEGLSLossless
        dataset.save_as(target / path.name)
    return target


def plain_file_rows(volume, lesions, folder):
    for suffix in (".nii", ".nii.gz", ".nrrd"):
        write_image(volume, path := folder / f"scan{suffix}")
        yield reading_row(f"Read {suffix}", volume, path)
        path.unlink()
    mask, path = np.zeros(volume.hu.shape, np.uint8), folder / "mask.nii.gz"
    mask[lesions[0].region.box] = lesions[0].region.voxels
    itk = partial(sitk.WriteImage, sitk.GetImageFromArray(mask), folder / "itk.nii.gz", True, 1)
    yield row(
        "Write a mask, .nii.gz", volume, partial(write_mask, path, mask, volume.geometry), itk
    )
    ours = partial(read_mask, path, volume.geometry)
    yield row("Read a mask, .nii.gz", volume, ours, partial(read_with_itk, path))


def rows_at(visit, slices, count, folder):
    """On the generated scan, stacked on itself until it has this many slices."""
    hu = np.tile(visit.volume.hu, (slices // TILE_KJI[0], 1, 1))
    grid = Geometry.from_affine(hu.shape, visit.volume.geometry.affine)
    series = write_series(Volume(hu, grid), folder / "series")
    del hu
    volume, measurer = read_image(series), Measurer(device="cpu")
    places = product(visit.lesions.values(), range(0, slices, TILE_KJI[0]))
    clicks = [np.add(lesion.click_ijk, [0, 0, k]) for lesion, k in places][:count]
    lesions = [measurer.measure(volume, click) for click in clicks]

    yield reading_row("Read DICOM, uncompressed", volume, series)
    yield from plain_file_rows(volume, lesions, folder)
    labelled = [LabelledLesion(lesion, f"L{n}") for n, lesion in enumerate(lesions)]
    ours = partial(write_dicom_results, folder, volume, labelled)
    yield row("Write SEG and SR, 10 or 100 lesions", volume, ours)
    yield row("Read that SEG", volume, partial(read_outlines, folder / "seg.dcm", volume))
    yield row("`Measurer.measure`, one click", volume, partial(measurer.measure, volume, clicks[0]))
    texts = [" ".join(map(str, click)) for click in clicks]
    yield command_row("`measure --click`", volume, "measure", series, "--click", texts[0])
    table = folder / "lesions.csv"
    write_table(table, ["case", "image", "click"], [[n, "series", x] for n, x in enumerate(texts)])
    arguments = "measure", "--table", table, "--out", folder / "out"
    yield command_row("`measure --table`, 10 or 100 lesions", volume, *arguments)
    shutil.rmtree(folder)


def main(*real_series):
    visit = generate_patient(shape_kji=TILE_KJI).visits[0]
    with TemporaryDirectory() as name:
        folder = Path(name)
        sizes = [list(rows_at(visit, *size, folder / "scan")) for size in SLICES_AND_LESIONS]
        rows = [row for task in zip(*sizes, strict=True) for row in task]
        packed = as_jpeg_ls(write_series(visit.volume, folder / "plain"), folder / "jpeg-ls")
        rows.append(reading_row("Read DICOM, JPEG-LS", visit.volume, packed))
    rows += [reading_row(f"Read {x.name}", read_image(x), x) for x in map(Path, real_series)]
    header = ["Task", "Slices", "ms", "Memory", "SimpleITK ms", "Its memory", "Faster by"]
    print_tables({"Slices of 512×512": [header, *rows]})


if __name__ == "__main__":
    main(*sys.argv[1:])
