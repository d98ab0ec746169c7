"""One round of updating the pseudo masks of weakly labelled lesions."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import product

import numpy as np
import torch
from numpy.typing import NDArray

from meaformer.lib.measuring.crop import Crop
from meaformer.lib.measuring.guidance import ENDPOINT_BOX
from meaformer.lib.measuring.outline import Outline
from meaformer.lib.measuring.queries import Query, encode
from meaformer.lib.network.model import MeaFormer
from meaformer.lib.training.samples import Sample, as_bytes
from meaformer.lib.training.weak_labels import fill, fit_to_label

CHUNK = 64


def next_round(network: MeaFormer, samples: Sequence[Sample]) -> list[Sample]:
    """The samples with the network's outline as their pseudo mask. A reader's mask never changes.

    Pixels on which the new outline and the last pseudo mask disagree are ignored by the losses.
    """
    updated = list(samples)
    weak = [index for index, sample in enumerate(samples) if sample.is_weak]
    for start in range(0, len(weak), CHUNK):
        chunk = weak[start : start + CHUNK]
        queries = [_query(samples[index], network.shape.input_size) for index in chunk]
        for index, query, logits in zip(chunk, queries, _predict(network, queries), strict=True):
            updated[index] = _relabelled(samples[index], query[0], logits)
    return updated


def _query(sample: Sample, size: int) -> tuple[Crop, Query]:
    points = sample.box_ij if sample.recist_ij is None else sample.recist_ij.reshape(4, 2)
    assert points is not None
    crop = Crop.around(points, sample.spacing_mm, context=2.15)
    box = crop.from_slice([points.min(axis=0), points.max(axis=0)])
    return crop, Query(crop.sample(sample.hu, size), crop.side_mm, box=box, box_kind=ENDPOINT_BOX)


@torch.no_grad()
def _predict(network: MeaFormer, queries: list[tuple[Crop, Query]]) -> NDArray:
    """Mask logits, averaged over mirror images."""
    device = next(network.parameters()).device
    image = torch.from_numpy(encode([query for _, query in queries])).to(device)
    was_training = network.training
    network.eval()
    flips = [x + y for x, y in product([(), (-1,)], [(), (-2,)])]
    logits = torch.stack([network(image.flip(axes))[0][:, 0].flip(axes) for axes in flips])
    network.train(was_training)
    return logits.mean(0).cpu().numpy()


def _relabelled(sample: Sample, crop: Crop, logits: NDArray) -> Sample:
    predicted = Outline(crop, logits)
    if not predicted.area_mm2:
        return sample
    fitted = fit_to_label(predicted.boundary_ij, sample.recist_ij, sample.box_ij)
    label = as_bytes(fill(sample.hu.shape, fitted))
    now, before = label > 127, sample.label > 127
    # An outline that has lost the lesion is no better a guess than the last.
    if 2 * (now & before).sum() < 0.55 * (now.sum() + before.sum()):
        return sample
    disagreement = abs(label.astype(np.int16) - sample.label) > 127
    return replace(sample, label=label, trust=as_bytes(~disagreement))
