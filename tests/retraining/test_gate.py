import numpy as np
import pytest
from scipy import ndimage

from meaformer import Measurer
from meaformer.lib.core.region import Region
from meaformer.lib.evaluation.gate import Comparison, decide, gross_failures
from meaformer.lib.measuring.masks import measure_region
from meaformer.trainers.plans import GATE, LabelledImage, assign_roles
from tests.retraining.sites import shifted_model

SIZES_MM = (8, 12, 17, 25, 33, 48)


def compared(before, after, errors_mm=(2, 2), ours_mm=SIZES_MM):
    scores = np.broadcast_to(np.transpose(np.broadcast_arrays(before, after)), (len(SIZES_MM), 2))
    return [
        Comparison(f"p{n}", (size, ours), tuple(pair), errors_mm)
        for n, (size, ours, pair) in enumerate(zip(SIZES_MM, ours_mm, scores, strict=True))
    ]


@pytest.mark.parametrize(
    ("comparisons", "gross", "outcome", "words"),
    [
        (compared(0.7, [0.8, 0.75, 0.9, 0.72, 0.8, 0.78]), [], "promoted", "0.700 to 0.792"),
        (compared(0.7, 0.7), [], "refused", "not clearly better"),
        (compared(0.8, 0.802), [], "refused", "not clearly better"),
        (compared(0.7, [0.99, 0.69, 0.7, 0.68, 0.7, 0.71]), [], "refused", "not clearly better"),
        (compared(0.7, 0.8, errors_mm=(2, 3)), [], "refused", "long axis is worse"),
        (compared(0.7, 0.9), ["liver 52 mm"], "refused", "liver 52 mm"),
        (compared(0.1, 0.55, ours_mm=(21, 19, 22, 20, 22, 20)), [], "refused", "no relation"),
        (compared(0.4, 0.6), [], "promoted", "live"),
        (compared(0.5, 0.9)[:4] * 10, [], "waiting", "4 of the 5"),
        ([], [], "waiting", "0 of the 5"),
    ],
)
def test_the_verdict(comparisons, gross, outcome, words):
    verdict = decide(comparisons, gross)
    assert (verdict.outcome, words in verdict.reason) == (outcome, True), verdict.reason


class Generous(Measurer):
    """Leaves a margin of two pixels, which is 2.8 mm."""

    def measure(self, volume, click):
        region = super().measure(volume, click).region
        wider = ndimage.binary_dilation(np.pad(region.voxels, 2), iterations=1)
        wider = ndimage.binary_dilation(wider, ndimage.generate_binary_structure(2, 1)[None])
        corner = np.subtract(region.corner_kji, 2)
        return measure_region(Region.from_mask(region.geometry, wider, corner))


def test_generated_lesions_catch_a_broken_model_and_leave_room_for_a_habit(measurer, tmp_path):
    assert gross_failures(measurer, Generous(device="cpu")) == []
    assert gross_failures(measurer, Measurer(shifted_model(tmp_path, -100).folder, "cpu"))


def test_no_patient_ever_changes_sides_and_unedited_labels_never_judge():
    images = [LabelledImage(f"i{n}", f"p{n // 2}", 1, n % 6 < 4, "then") for n in range(240)]
    roles = {}
    for count in (4, 20, 32, 100, 240):
        earlier, roles = roles, assign_roles(images[:count], roles)
        assert earlier.items() <= roles.items()
    judges = {patient for patient, role in roles.items() if role == GATE}
    assert judges <= {image.patient for image in images if image.judges}
    assert len(judges) == 20


def test_an_image_that_was_learnt_never_judges_under_a_new_patient_id():
    images = [LabelledImage(f"i{n}", f"new{n}", 1, True, "then") for n in range(20)]
    roles = assign_roles(images, {"new0": GATE}, learnt={f"i{n}" for n in range(15)})
    assert {name for name, role in roles.items() if role == GATE} == {
        f"new{n}" for n in range(15, 20)
    }
