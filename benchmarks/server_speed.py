"""A click over DICOMweb, beside a stock MONAI Label app whose model does nothing.

Both servers read one 512×512×300 series from the same Orthanc, and are asked as OHIF asks. Each
has answered on another series first, so neither is timed while it loads its libraries.
"""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import requests

from meaformer.cli._printing import print_tables
from meaformer.lib.phantoms.patient import COARSE, FULL_SIZE, generate_patient
from tests.server.cases import Case, dicom_case
from tests.server.harness import answers, free_port, running_orthanc, running_server, wait_for

LESIONS = ("lung-grows", "liver-shrinks", "node", "lung-splits")
AS_OHIF_ASKS = {"result_extension": ".nrrd", "result_dtype": "uint8", "result_compress": False}
STOCK_APP = """
import tempfile

import meaformer.server  # Lets monailabel be imported beside pydicom 3, and changes nothing else.
import nibabel
import numpy
from monailabel.interfaces.app import MONAILabelApp
from monailabel.interfaces.tasks.infer_v2 import InferTask
from monailabel.transform.writer import write_itk


class Nothing(InferTask):
    def is_valid(self):
        return True

    def __call__(self, request):
        image = nibabel.load(request["image"])  # The header alone.
        file = tempfile.NamedTemporaryFile(suffix=request["result_extension"]).name
        mask = numpy.zeros(image.shape, "uint8", order="F")
        write_itk(mask, file, image.affine, None, request["result_compress"])
        return file, {}


class App(MONAILabelApp):
    def init_infers(self):
        return {"meaformer": Nothing("deepgrow", ["lesion"], 3, "")}
"""
LAUNCHER = "import meaformer.server; from monailabel.main import Main; Main().run()"


@contextmanager
def running_stock_server(studies: str, folder: Path) -> Iterator[str]:
    (folder / "bin").mkdir(parents=True)
    (folder / "bin/itkimage2segimage").touch()  # Or it would download dcmqi.
    (folder / "main.py").write_text(STOCK_APP)
    port = free_port()
    command = [sys.executable, "-c", LAUNCHER, "start_server", "--app", str(folder)]
    command += ["--studies", studies, "--host", "127.0.0.1", "--port", str(port)]
    environment = os.environ | {"HOME": str(folder), "TMPDIR": str(folder)}
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with subprocess.Popen(command, env=environment, cwd=folder, **quiet) as process:
        try:
            url = f"http://127.0.0.1:{port}"
            wait_for(lambda: answers(url), "the stock server")
            yield url
        finally:
            process.kill()


def click_s(url: str, case: Case, lesion: str) -> float:
    form = {"params": json.dumps({"foreground": [case.click(lesion)], **AS_OHIF_ASKS})}
    start = time.perf_counter()
    requests.post(f"{url}/infer/meaformer?image={case.id}&output=image", form).raise_for_status()
    return time.perf_counter() - start


def times_s(url: str, small: Case, large: Case) -> tuple[float, float]:
    click_s(url, small, LESIONS[0])
    first = click_s(url, large, LESIONS[0])
    return first, statistics.median(click_s(url, large, name) for name in LESIONS * 3)


def main() -> None:
    with tempfile.TemporaryDirectory() as name, running_orthanc(Path(name, "orthanc")) as orthanc:
        folder = Path(name)
        small, large = (
            dicom_case(generate_patient(shape_kji=shape).visits[0], folder / "ct" / who, who)
            for who, shape in (("small", COARSE), ("large", FULL_SIZE))
        )
        orthanc.add(folder / "ct")
        with running_server(orthanc.url, folder / "workspace") as server:
            ours = times_s(server.url, small, large)
        with running_stock_server(orthanc.url, folder / "stock") as url:
            stock = times_s(url, small, large)
    rows = [
        [click, f"{theirs * 1000:,.0f} ms", f"{mine * 1000:,.0f} ms", f"{theirs / mine:.1f}×"]
        for click, mine, theirs in zip(("First", "Later (median)"), ours, stock, strict=True)
    ]
    header = ["Click", "Stock, no model", "MeaFormer", "Faster by"]
    print_tables({"A click over DICOMweb": [header, *rows]})


if __name__ == "__main__":
    main()
