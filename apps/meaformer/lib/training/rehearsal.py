"""What a model practises while it is fine-tuned, so as not to forget what a site's labels lack.

Part of each batch shows generated lesions, in the site's own scans and in a generated chest and
liver. There the model is held to the answers that it gave before.
"""

from copy import deepcopy
from dataclasses import replace

import numpy as np
import torch

from meaformer.lib.network.model import MeaFormer
from meaformer.lib.phantoms.patient import generate_patient
from meaformer.lib.training.batches import Batch
from meaformer.lib.training.samples import Sample

BACKGROUND_SHAPE_KJI = (12, 256, 256)
_IN_THE_BODY = np.s_[40:216, 24:232]


def backgrounds() -> list[Sample]:
    """Slices of a clear scan, also as they look when saved in a soft-tissue window."""
    volume = generate_patient(shape_kji=BACKGROUND_SHAPE_KJI, courses=()).visits[0].volume
    pictures = [hu[_IN_THE_BODY].copy() for hu in volume.hu]
    # No lesion is learnt from these, but the bank places each picture by its label.
    whole, spacing = np.full(pictures[0].shape, 255, np.uint8), volume.geometry.spacing_ijk_mm[:2]
    pictures += [hu.clip(0, 255) for hu in pictures[::2]]
    return [Sample("", hu, spacing, whole, whole, 0) for hu in pictures]


class Teacher:
    """The network as it was before fine-tuning."""

    def __init__(self, network: MeaFormer) -> None:
        self._network = deepcopy(network).eval().requires_grad_(False)

    def marked(self, batch: Batch, rows: int) -> Batch:
        """The batch with the teacher's answers mixed into the truth of its first `rows`.

        The truth alone would undo a habit that earlier training has learnt. The answers alone
        would let errors build up from one version to the next.
        """
        maps, keypoints = self._network(batch.image[:rows])
        mask = (maps[:, 0].sigmoid() + batch.mask[:rows]) / 2
        return replace(
            batch,
            mask=torch.cat([mask, batch.mask[rows:]]),
            keypoints=torch.cat([keypoints[:, -1], batch.keypoints[rows:]]),
        )
