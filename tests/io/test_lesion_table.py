import numpy as np
import pytest
from PIL import Image

from meaformer.lib.core.errors import InputError
from meaformer.lib.io import lesion_table
from meaformer.lib.io.data_sets import open_lesions
from meaformer.lib.io.images import read_image, write_image
from meaformer.lib.io.masks import write_mask


@pytest.fixture
def cases(volume, tmp_path):
    labels = np.zeros(volume.hu.shape, np.uint8)
    labels[1, 1:3, 1:3] = labels[7, 1, 1] = 4
    labels[3, 5:8, 5:8] = 9
    write_mask(tmp_path / "labels.nrrd", labels, volume.geometry)
    write_image(volume, tmp_path / "a.nii")
    write_image(volume, tmp_path / "b.nii")

    def read(*rows):
        lines = ["case,patient,image,click,mask,box,node,series", *rows]
        (tmp_path / "lesions.csv").write_text("\n".join(lines))
        return {case.name: case for case in open_lesions(tmp_path / "lesions.csv")[0]}

    return read


def test_the_truth_is_the_label_under_the_click_and_never_all_of_them(cases):
    clicks = {"split": "1 1 1", "square": "6 6 3", "neither": "15 15 3"}
    read = cases(*(f"{name},p,a.nii,{click},labels.nrrd" for name, click in clicks.items()))
    assert [read[name].masks[0].voxels.sum() for name in ("split", "square")] == [5, 9]
    assert "no label under the click" in read["neither"].reason


def test_truth_far_from_the_click_is_another_lesions(cases, volume, tmp_path):
    mask = np.zeros(volume.hu.shape, bool)
    mask[0, :2, :2] = mask[0, 3, 0] = mask[-1, -3:, -3:] = True
    write_mask(tmp_path / "binary.nii", mask, volume.geometry)
    last = " ".join(str(size - 1) for size in volume.geometry.size_ijk)
    read = cases("near,p,a.nii,1 1 0,binary.nii", f"far,p,a.nii,{last},,0 0 1 1")
    assert read["near"].masks[0].voxels.sum() == 5
    assert "mm from the click" in read["far"].reason


def test_na_is_an_empty_cell(cases):
    case = cases("x,p,a.nii,6 6 3,NA,4 4 8 8,NA,NA")["x"]
    assert (case.masks, case.node, case.box_ij.tolist()) == ((), False, [[4, 4], [8, 8]])


def test_each_scan_is_read_once_however_the_rows_are_sorted(cases, monkeypatch):
    asked = []
    monkeypatch.setattr(
        lesion_table, "read_image", lambda path, _: asked.append(path.name) or read_image(path)
    )
    read = cases(*(f"{n},p,{'abc'[n % 3]}.nii,6 6 3,,4 4 8 8" for n in range(9)))
    assert asked == ["a.nii", "b.nii", "c.nii"]
    assert [read[str(n)].line for n in range(9)] == list(range(2, 11))
    assert "no file" in read["8"].reason


def test_deeplesion_saved_by_a_spreadsheet_keeps_its_splits_and_its_noisy_rows_out(tmp_path):
    (tmp_path / "Images_png/1").mkdir(parents=True)
    Image.fromarray(np.zeros((9, 9), np.uint16)).save(tmp_path / "Images_png/1/1.png")

    def read(*endings):
        header = "File_name,Patient_index,Measurement_coordinates,Spacing_mm_px_,"
        rows = [f"1_1.png,1,1 1 5 5 2 4 4 2,1 1 1,{ending}" for ending in endings]
        lines = [header + "Train_Val_Test,Possibly_noisy,Coarse_lesion_type", *rows]
        (tmp_path / "DL_info.csv").write_text("\n".join(lines))
        return [(case.name, case.site) for case in open_lesions(tmp_path, "test")[0]]

    assert read("3.0,1.0,4.0", "1.0,0.0,-1.0", "3.0,0.0,5.0") == [("1_1-3", "lung")]
    with pytest.raises(InputError, match="line 3: Train_Val_Test must be"):
        read("3,0,5", ",0,5")
