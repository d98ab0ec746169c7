"""A small site of generated patients, and models that differ from the shipped one in known ways."""

from dataclasses import dataclass, replace

import numpy as np
import torch
from scipy import ndimage

from meaformer import Geometry, Volume, generate_patient
from meaformer.lib.io.images import write_image
from meaformer.lib.network.checkpoint import Checkpoint
from meaformer.lib.network.export import load_network, save_model
from meaformer.lib.network.presets import Step
from meaformer.lib.phantoms.courses import EVERY_EVENT

REACH_KJI = np.array([14, 36, 36])


@dataclass
class Scan:
    name: str
    volume: Volume
    mask: np.ndarray
    click: list

    def generous(self):
        """As a site would outline it whose habit is to leave a margin."""
        return ndimage.binary_dilation(self.mask, np.ones((1, 3, 3), bool), iterations=2)

    def scrambled(self, seed):
        """A blob that has nothing to do with the scan."""
        random = np.random.default_rng(seed)
        offsets = np.moveaxis(np.indices(self.mask.shape), 0, -1) - REACH_KJI
        offsets = (offsets - random.uniform(-1, 1, 3) * (4, 16, 16)) * (2.5, 1.4, 1.4)
        return np.linalg.norm(offsets / random.uniform(5, 20, 3), axis=-1) < 1


def generated_scans():
    """Twelve patients of one lesion each, cut from two generated ones."""
    scans, courses = [], [x for x in EVERY_EVENT if x.name != "liver-merges-b"]
    for seed in (11, 12):
        visit = generate_patient(seed, courses=courses).visits[0]
        for name, lesion in visit.lesions.items():
            low = np.maximum(lesion.click_ijk[::-1] - REACH_KJI, 0)
            box = tuple(map(slice, low, low + 2 * REACH_KJI))
            hu = visit.volume.hu[box].copy()
            geometry = Geometry.from_spacing(hu.shape, visit.volume.geometry.spacing_ijk_mm)
            click = (lesion.click_ijk - low[::-1]).tolist()
            scans.append(
                Scan(f"{name}-{seed}", Volume(hu, geometry), lesion.region.mask()[box], click)
            )
    return scans


def write_studies(scans, folder):
    """With one more scan, `unread`, that is a copy of the first."""
    for scan in [*scans, replace(scans[0], name="unread")]:
        write_image(scan.volume, folder / f"{scan.name}.nii")
    return folder


def shifted_model(folder, logits):
    """The shipped model, with every mask's logits moved."""
    shipped = Checkpoint.open()
    networks = {step: load_network(shipped, step) for step in Step}
    with torch.no_grad():
        networks[Step.OUTLINE].prediction_head.to_maps[-1].bias[0] += logits
    return save_model(folder, networks, {}, shipped)
