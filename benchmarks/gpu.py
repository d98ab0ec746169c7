"""The GPU's figures: a 3D click's time, and the paper preset's training against plain PyTorch.

python -m benchmarks.gpu
"""

import time
from collections.abc import Callable

import numpy as np
import torch

from meaformer.lib.measuring.measurer import Measurer
from meaformer.lib.network.model import MeaFormer
from meaformer.lib.network.presets import PRESETS, Step
from meaformer.lib.phantoms.patient import TrueVisit, generate_patient
from meaformer.lib.training.feed import Feed
from meaformer.lib.training.losses import loss_terms, total_loss
from meaformer.lib.training.samples import Sample, as_bytes
from meaformer.lib.training.schedule import Schedule
from meaformer.lib.training.updates import Updater

PRESET = PRESETS["paper"]
WARM_UPS, REPEATS = 6, 20
RATE = 1e-4


def seconds_each(work: Callable[[], object]) -> float:
    for _ in range(WARM_UPS):
        work()
    torch.cuda.synchronize()
    started = time.perf_counter()
    for _ in range(REPEATS):
        work()
    torch.cuda.synchronize()
    return (time.perf_counter() - started) / REPEATS


def click_ms(visit: TrueVisit) -> list[float]:
    measurer = Measurer(device="cuda")
    return [
        1000 * seconds_each(lambda click=lesion.click_ijk: measurer.measure(visit.volume, click))
        for lesion in visit.lesions.values()
    ]


def updates_per_second(visit: TrueVisit, plain: bool, as_published: bool) -> float:
    """Both make their batches on the GPU. The plain one is eager, in fp32, with stock Adam."""
    volume, samples = visit.volume, []
    for lesion in visit.lesions.values():
        k = lesion.click_ijk[2]
        label = as_bytes(lesion.region.mask()[k])
        spacing = volume.geometry.spacing_ijk_mm[:2]
        samples.append(Sample("", volume.hu[k], spacing, label, np.full_like(label, 255), 1))
    schedule = Schedule(PRESET.batch_size, RATE, as_published=as_published)
    network = MeaFormer(PRESET, Step.OUTLINE).cuda()
    feed = Feed(network, samples, schedule, 2**30)
    if not plain:
        updater = Updater(network, feed, schedule)
        return 1 / seconds_each(lambda: updater(RATE))
    optimizer = torch.optim.Adam(network.parameters(), RATE)

    def update() -> None:
        with torch.no_grad():
            batch = feed()
        optimizer.zero_grad()
        terms = loss_terms(*network(batch.image), batch, network.shape.heatmap_sigma_px)
        total_loss(terms).backward()
        optimizer.step()

    return 1 / seconds_each(update)


def main() -> None:
    if not torch.cuda.is_available():
        raise SystemExit("This benchmark needs a CUDA GPU, and torch finds none.")
    visit = generate_patient().visits[0]
    print(f"{torch.cuda.get_device_name()}, torch {torch.__version__}\n")
    print("| Measure | Result |\n|---|---|")
    times = click_ms(visit)
    spread = f"{np.median(times):.1f} ms ({min(times):.1f}–{max(times):.1f})"
    print(f"| A 3D click: median of {len(times)} lesions (range) | {spread} |", flush=True)
    plain = updates_per_second(visit, plain=True, as_published=True)
    print(f"| `paper` preset, plain eager fp32 | {plain:.1f} updates/s |", flush=True)
    for recipe in ("paper", "usual"):
        ours = updates_per_second(visit, plain=False, as_published=recipe == "paper")
        print(f"| `paper` preset, {recipe} recipe | {ours:.1f} updates/s, {ours / plain:.1f}× |")


if __name__ == "__main__":
    main()
