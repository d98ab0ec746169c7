"""Reading scans and writing masks, beside SimpleITK in the same run.

Times are the best of several turns with the files in the page cache. Memory is the rise in a
fresh process's peak, imports included, as a multiple of the scan's size as 16-bit voxels.
"""

import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import imagecodecs
import numpy as np
import pydicom
import SimpleITK as sitk
from pydicom.encaps import encapsulate
from pydicom.uid import JPEGLSLossless

from meaformer.lib.io.images import read_image
from meaformer.lib.io.masks import read_mask, write_mask
from meaformer.lib.phantoms.dicom import write_series
from meaformer.lib.phantoms.patient import generate_patient

SHAPE_KJI = (200, 512, 512)
TURNS = 3

# Linux's own count: getrusage would give this parent's peak.
PEAK = """
import re, sys, numpy
peak = lambda: int(re.search(r"VmHWM:\\s+(\\d+)", open("/proc/self/status").read())[1])
before, path = peak(), sys.argv[1]
{}
print((peak() - before) * 1024)
"""
OURS = "from meaformer.lib.io.images import read_image; read_image(path)"
ITK = (
    "import os, SimpleITK as s; "
    "s.ReadImage(s.ImageSeriesReader.GetGDCMSeriesFileNames(path) if os.path.isdir(path) else path)"
)


def read_with_itk(path: Path) -> sitk.Image:
    return sitk.ReadImage(
        sitk.ImageSeriesReader.GetGDCMSeriesFileNames(str(path)) if path.is_dir() else path
    )


def compress(source: Path, target: Path) -> Path:
    target.mkdir()
    for path in source.iterdir():
        dataset = pydicom.dcmread(path)
        dataset.PixelData = encapsulate([imagecodecs.jpegls_encode(dataset.pixel_array)])
        dataset["PixelData"].VR, dataset.file_meta.TransferSyntaxUID = "OB", JPEGLSLossless
        dataset.save_as(target / path.name)
    return target


def row(
    task: str, ours: Callable[[], object], itk: Callable[[], object], memory: str = " | "
) -> None:
    best = [np.inf, np.inf]
    for _ in range(TURNS):
        for n, work in enumerate((ours, itk)):
            start = time.perf_counter()
            work()
            best[n] = min(best[n], time.perf_counter() - start)
    times = f"{best[0] * 1e3:.0f} ms | {best[1] * 1e3:.0f} ms | {best[1] / best[0]:.1f}×"
    print(f"| {task} | {times} | {memory} |", flush=True)


def compare_reading(task: str, path: Path) -> None:
    hu, image = read_image(path).hu, read_with_itk(path)
    assert np.array_equal(hu, sitk.GetArrayViewFromImage(image))
    peaks = (
        int(subprocess.check_output([sys.executable, "-c", PEAK.format(code), path]))
        for code in (OURS, ITK)
    )
    memory = " | ".join(f"{peak / hu.nbytes:.1f}" for peak in peaks)
    task = f"{task}, {'×'.join(map(str, hu.shape[::-1]))}"
    row(task, partial(read_image, path), partial(read_with_itk, path), memory)


def main() -> None:
    """Each argument is a further DICOM folder to time."""
    volume = generate_patient(shape_kji=SHAPE_KJI).visits[0].volume
    print("| Task | MeaFormer | SimpleITK | Faster by | Our memory | SimpleITK's |")
    print("|---|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        plain = write_series(volume, folder / "plain")
        compare_reading("Read DICOM, uncompressed", plain)
        compare_reading("Read DICOM, JPEG-LS", compress(plain, folder / "jpeg-ls"))
        for path in map(Path, sys.argv[1:]):
            compare_reading(f"Read {path.name}", path)

        scan, mask_path = folder / "scan.nii.gz", folder / "mask.nii.gz"
        sitk.WriteImage(sitk.Cast(read_with_itk(plain), sitk.sitkInt16), scan, True, 1)
        compare_reading("Read .nii.gz", scan)

        mask = np.zeros(SHAPE_KJI, np.uint8)
        mask[90:110, 200:240, 200:240] = 1
        row(
            "Write a mask, .nii.gz",
            partial(write_mask, mask_path, mask, volume.geometry),
            partial(sitk.WriteImage, sitk.GetImageFromArray(mask), folder / "itk.nii.gz", True, 1),
        )
        ours = partial(read_mask, mask_path, volume.geometry)
        row("Read a mask, .nii.gz", ours, partial(read_with_itk, mask_path))


if __name__ == "__main__":
    main()
