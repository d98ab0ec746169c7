import os

import pytest

from meaformer.lib.core.errors import InputError
from meaformer.lib.io.files import atomic_write, draft_folder, read_json


def test_a_failed_write_leaves_the_earlier_file_and_nothing_else(tmp_path):
    path = tmp_path / "out.csv"
    path.write_text("earlier")
    with pytest.raises(ZeroDivisionError), atomic_write(path) as draft:
        draft.write_text("half")
        raise ZeroDivisionError
    assert [file.read_text() for file in tmp_path.iterdir()] == ["earlier"]


def test_a_private_file_stays_private(tmp_path):
    path = tmp_path / "out.csv"
    path.touch(0o600)
    with atomic_write(path) as draft:
        draft.write_text("new")
    with draft_folder(tmp_path, "out.csv") as folder:
        (folder / "out.csv").write_text("newer")
    assert (path.read_text(), path.stat().st_mode & 0o777) == ("newer", 0o600)


@pytest.mark.parametrize(
    ("name", "words"), [(".", "is a folder"), ("pipe", "or a pipe"), ("file/out.csv", "is a file")]
)
def test_only_a_file_is_replaced(name, words, tmp_path):
    os.mkfifo(tmp_path / "pipe")
    (tmp_path / "file").touch()
    with pytest.raises(InputError, match=words), atomic_write(tmp_path / name) as draft:
        draft.touch()
    assert (tmp_path / "pipe").is_fifo()


def test_results_that_cannot_all_move_in_leave_the_earlier_ones(tmp_path):
    (tmp_path / "index").write_text("earlier")
    (tmp_path / "mask").mkdir()
    with pytest.raises(InputError, match="mask is a"), draft_folder(tmp_path, "index") as draft:
        (draft / "index").touch()
        (draft / "mask").touch()
    assert (tmp_path / "index").read_text() == "earlier"


@pytest.mark.parametrize(
    ("text", "words"),
    [('{\n"a": 1,}', "line 2"), ("[" * 10**5, "not valid")],
    ids=["comma", "deep"],
)
def test_broken_json_is_refused_with_its_place(text, words, tmp_path):
    (tmp_path / "a.json").write_text(text)
    with pytest.raises(InputError, match=words):
        read_json(tmp_path / "a.json")
