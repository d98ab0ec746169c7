"""Scoring a site's unlabelled images for active learning."""

import random
from contextlib import suppress
from dataclasses import asdict
from typing import Any

import numpy as np

from meaformer.lib.core.clicks import click_in
from meaformer.lib.core.errors import InputError
from meaformer.lib.core.geometry import Floats
from meaformer.lib.training.choosing import Uncertainty, uncertainty
from meaformer.lib.training.probes import round_spots
from meaformer.server.site import Site
from meaformer.trainers.background import Progress
from meaformer.trainers.plans import SCORE_NOTES

IMAGES_A_RUN = 50
LESIONS_AN_IMAGE = 5


def score_images(site: Site, tell: Progress) -> dict[str, Any]:
    """An image's score is that of its middling lesion: its worst may be no lesion at all."""
    measurer, notes = site.measurers.get(), site.store.notes(SCORE_NOTES)
    labelled = dict.fromkeys(site.library.marked(), True) | site.store.labelled()
    waiting = [
        image
        for image in site.library.images()
        if not labelled.get(image) and notes.get(image, {}).get("model") != measurer.version
    ]
    chosen, scored = random.sample(waiting, min(len(waiting), IMAGES_A_RUN)), 0
    for number, image in enumerate(chosen):
        tell("Scoring", number / len(chosen))
        found = []
        try:
            volume = site.volume(image)
            for click in _clicks(site, image)[:LESIONS_AN_IMAGE]:
                with suppress(InputError):
                    found.append(uncertainty(measurer, volume, click))
        except InputError as error:
            tell(f"Skipped {image}: {error}", None)
        found.sort(key=lambda one: one.score)
        middling = found[len(found) // 2] if found else Uncertainty(0, [])
        site.store.update_note(SCORE_NOTES + image, {"model": measurer.version, **asdict(middling)})
        scored += bool(found)
    return {"reason": f"Scored {scored} of {len(waiting)} images.", "scored": scored}


def _clicks(site: Site, image: str) -> Floats:
    """Where the image's info says, or where the patient's saved lesions are now, or a guess."""
    if given := site.store.note(f"image:{image}").get("clicks"):
        try:
            return np.array(given, float).reshape(-1, 3)
        except (ValueError, TypeError):
            raise InputError("The clicks in its info are not a list of [i, j, k].") from None
    if site.prior_of(image):
        with suppress(InputError):
            lesions = [finding.lesion for finding in site.propose(image).visit.findings]
            if clicks := [click_in(lesion.region) for lesion in lesions if lesion]:
                return np.array(clicks)
    return round_spots(site.volume(image), LESIONS_AN_IMAGE)
