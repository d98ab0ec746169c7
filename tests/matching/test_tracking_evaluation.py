import shutil

import numpy as np
import pytest

from meaformer.lib.core.errors import InputError
from meaformer.lib.evaluation.tracking import evaluate_tracking
from meaformer.lib.evaluation.tracking_layout import ImagePair, find_cases, read_truth
from meaformer.lib.io.images import write_image
from meaformer.lib.io.masks import write_mask
from meaformer.lib.phantoms.courses import EVERY_EVENT
from meaformer.lib.phantoms.patient import COARSE, generate_patient

VALUES = {
    "lung-grows": 1,
    "liver-shrinks": 2,
    "node": 3,
    "lung-goes": 4,
    "liver-merges-a": 5,
    "liver-merges-b": 6,
    "liver-merged": 6,
    "lung-new": 9,
}
TABLE = """lesion_id,cog_bl,img_id_bl,img_id_fu,topology_class,merged_into,lesion_type
1,1 1 1,0,0,UNCHANGED,,Lung
2,1 1 1,0,0,UNCHANGED,,Liver
3,1 1 1,0,0,UNCHANGED,,Lymph node
4,1 1 1,0,,DISAPPEARING,,Lung
5,1 1 1,0,0,MERGING,6.0,Liver
6,1 1 1,0,0,MERGING,6.0,Liver
9,,0,0,NEWLYAPPEARING,,Lung
"""


def write_miniature(folder):
    courses = [course for course in EVERY_EVENT if course.name in VALUES]
    patient = generate_patient(2, visits=2, shape_kji=COARSE, courses=courses)
    for visit, tag, masks in zip(patient.visits, ("BL", "FU"), ("inputs", "targets"), strict=True):
        labels = np.array([0, *map(VALUES.get, visit.lesions)])[visit.label_map()]
        write_image(visit.volume, folder / f"inputsTr/a1_{tag}_img_{tag}_img_00.nii.gz")
        path = folder / f"{masks}Tr/a1_{tag}_mask_{tag}_img_00.nii.gz"
        write_mask(path, labels, visit.volume.geometry)
    (folder / "inputsTr/a1.csv").write_text(TABLE)
    return folder


@pytest.fixture(scope="module")
def miniature(tmp_path_factory):
    return write_miniature(tmp_path_factory.mktemp("longitudinal-ct"))


def test_the_table_is_made_and_a_faulty_patient_is_named(miniature, tmp_path):
    folder = shutil.copytree(miniature, tmp_path / "data")
    for path in list(folder.rglob("a1_*")):
        shutil.copy(path, path.with_name(path.name.replace("a1", "b2")))
    (folder / "inputsTr/b2.csv").write_text(TABLE + "8,1 1 1,0,0,UNCHANGED,,Lung\n")
    scores = evaluate_tracking(folder, device="cpu")
    assert scores.patients == 1
    assert "has no lesion 8" in scores.skipped["b2"]
    ours = scores.methods["MeaFormer"]
    assert ours.confusion == {
        ("persistent", "persistent"): 3,
        ("merged", "merged"): 2,
        ("disappeared", "disappeared"): 1,
        ("new", "new"): 1,
    }
    assert scores.table()[-1] == ["MeaFormer", *["1.000"] * 6]
    assert scores.methods["UOT, full"].edge_f1 > 0.85


def test_truth_over_several_images_and_one_type_of_lesion(tmp_path):
    (tmp_path / "x_BL_img_00.nii.gz").touch()
    (tmp_path / "x.csv").write_text(
        "lesion_id,cog_bl,img_id_bl,img_id_fu,topology_class,merged_into,lesion_type,"
        "linking_unclear\n"
        "1,1 1 1,0,1,MERGING,7,Lung,False\n"
        "2,1 1 1,0,1,MERGING,7,Lung,False\n"
        "7,,,1,MERGING,,Lung,False\n"
        "3,1 1 1,0,,DISAPPEARING,,Lung,False\n"
        "4,1 1 1,1,0,UNCHANGED,,Lung,False\n"
        "5,1 1 1,1,0,UNCHANGED,,Lung,True\n"
        "6,,,0,NEWLYAPPEARING,,Liver,False\n"
    )
    (case,) = find_cases(tmp_path)
    assert read_truth(case, "lung") == {
        (0, 1): ImagePair({1, 2, 3}, {7}, {(1, 7), (2, 7)}),
        (1, 0): ImagePair({4}, {4}, {(4, 4)}),
    }
    assert read_truth(case)[1, 0].after == {4, 6}


@pytest.mark.parametrize(
    ("names", "table", "cause"),
    [
        ([], None, "no file named like"),
        (["x_FU_img_00.nii.gz"], None, "x.csv is not under"),
        (["x_FU_img_00.nii.gz"], TABLE, "x_BL_img_BL_img_00.nii.gz is not under"),
        (["x_FU_img_00.nii.gz"], TABLE.replace("MERGING", "JOINED"), "line 6: topology_class"),
        (["x_FU_img_00.nii.gz", "x_FU_img_FU_img_00.nii.gz"], TABLE, "the same image"),
    ],
    ids=["no images", "no table", "missing image", "unknown class", "twice"],
)
def test_a_folder_that_cannot_be_scored_is_refused(tmp_path, names, table, cause):
    for name in names:
        (tmp_path / name).touch()
    if table:
        (tmp_path / "x.csv").write_text(table)
    with pytest.raises(InputError, match=cause):
        evaluate_tracking(tmp_path)
