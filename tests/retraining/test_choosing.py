import numpy as np

from meaformer import generate_patient
from meaformer.lib.training.choosing import Uncertainty, next_choice
from meaformer.lib.training.probes import round_spots


def test_the_choice_is_uncertain_and_unlike_what_was_taken():
    offered = [Uncertainty(0.1, [5, 5]), Uncertainty(0.8, [0, 3]), Uncertainty(0.9, [0, 0])]
    assert next_choice(offered, []) == 2
    assert next_choice(offered, [Uncertainty(0.9, [0, 0.1])]) == 1


def test_most_probes_of_a_generated_scan_lie_in_lesions():
    visit = generate_patient(3, shape_kji=(64, 192, 192)).visits[0]
    spots = round_spots(visit.volume, 5).astype(int)
    assert len(np.unique(visit.label_map()[*spots.T[::-1]].clip(1))) >= 3
    assert np.count_nonzero(visit.label_map()[*spots.T[::-1]]) >= 4
