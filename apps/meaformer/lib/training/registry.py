"""A workspace's models, and which of them is live. A model's folder never changes once added."""

import datetime
import json
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from filelock import FileLock

from meaformer.lib.core.errors import InputError
from meaformer.lib.io.files import atomic_write
from meaformer.lib.network.checkpoint import DESCRIPTION_FILE, Checkpoint
from meaformer.lib.network.presets import Step

FORMAT = 1
RECORD_FILE = "record.json"
UNUSED_WEIGHTS_KEPT = 3


@dataclass
class _State:
    format: int = FORMAT
    history: list[str] = field(default_factory=list)
    """The versions that a rollback goes back through. The last is live."""
    ever_live: list[str] = field(default_factory=list)
    """Patients may be pinned to these, so they are kept for good."""
    start: str = ""
    """The model that the server was last started with."""


class Registry:
    """Safe to use from several processes. Going live is the renaming of one small file."""

    def __init__(self, workspace: Path) -> None:
        self.folder = workspace / "models"
        self._state_path = self.folder / "live.json"

    @property
    def live(self) -> str | None:
        return next(reversed(self._read().history), None)

    def checkpoint(self, version: str) -> Checkpoint | None:
        folder = self.folder / Path(version).name
        return Checkpoint.open(folder) if (folder / DESCRIPTION_FILE).exists() else None

    def records(self) -> dict[str, dict[str, Any]]:
        """What each version was trained on and how it scored, oldest first."""
        paths = self.folder.glob(f"[!.]*/{RECORD_FILE}")
        records = {path.parent.name: _read_json(path) for path in paths}
        return dict(sorted(records.items(), key=lambda item: item[1]["added_at"]))

    def find(self, name: str) -> str:
        """The version that has this name, or whose hash starts with it."""
        found = [x for x in self.records() if x == name or x.partition("-")[2].startswith(name)]
        if len(found) != 1:
            raise InputError(
                f"{len(found) or 'No'} models in {self.folder} go by {name[:80]!r}. "
                "`meaformer models list` gives their names."
            )
        return found[0]

    def add(self, model: Checkpoint, record: Mapping[str, Any]) -> None:
        """Keep a copy of a model, unless that version is here already."""
        with self._locked():
            if self.checkpoint(model.version):
                return
            _check_loads(model)
            folder = self.folder / Path(model.version).name
            now = datetime.datetime.now(datetime.UTC).isoformat(timespec="milliseconds")
            # The description comes last: a folder that has one is whole.
            for path in (*_weight_files(model), model.folder / DESCRIPTION_FILE):
                with atomic_write(folder / path.name) as draft:
                    shutil.copyfile(path, draft)
                    if path.name == DESCRIPTION_FILE:
                        _write_json(folder / RECORD_FILE, {"added_at": now, **record})
            self._drop_unused_weights()

    def start_with(self, model: Checkpoint, chosen: bool) -> None:
        """Take the server's own model. If it is new here, it goes live.

        But the shipped model, which nobody has `chosen`, never displaces one that the site trained.
        """
        self.add(model, {"outcome": "given" if chosen else "shipped"})
        if self._read().start != model.version:
            with self._changing() as state:
                if chosen or state.history[-1:] in ([], [state.start]):
                    _go_live(state, model.version)
                state.start = model.version

    def use(self, version: str, only_in_place_of: str | None = None) -> None:
        with self._changing() as state:
            if only_in_place_of and state.history[-1:] != [only_in_place_of]:
                raise InputError("The live model was changed during training, and stays as it is.")
            self._check_usable(version)
            _go_live(state, version)

    def rollback(self) -> str:
        """Go back to the version that was live before this one, and return it."""
        with self._changing() as state:
            if len(state.history) < 2:
                raise InputError("No model was live before this one. Choose one with `models use`.")
            self._check_usable(state.history[-2])
            state.history.pop()
            return state.history[-1]

    def _check_usable(self, version: str) -> None:
        if not (model := self.checkpoint(version)):
            raise InputError(f"The weights of {version} are no longer kept. Choose another model.")
        _check_loads(model)

    def _drop_unused_weights(self) -> None:
        state = self._read()
        unused = [x for x in self.records() if x not in (*state.ever_live, state.start)]
        for model in filter(None, map(self.checkpoint, unused[:-UNUSED_WEIGHTS_KEPT])):
            for path in (model.folder / DESCRIPTION_FILE, *_weight_files(model)):
                path.unlink(missing_ok=True)

    def _read(self) -> _State:
        with suppress(FileNotFoundError):
            return _State(**_read_json(self._state_path))
        # With the file lost, any of them may have been live.
        return _State(ever_live=list(self.records()))

    def _locked(self) -> FileLock:
        self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        return FileLock(self.folder / ".lock")

    @contextmanager
    def _changing(self) -> Iterator[_State]:
        with self._locked():
            yield (state := self._read())
            _write_json(self._state_path, asdict(state))


def _check_loads(model: Checkpoint) -> None:
    from meaformer.lib.measuring.runtimes import CpuRuntime

    CpuRuntime(model)


def _go_live(state: _State, version: str) -> None:
    if state.history[-1:] != [version]:
        state.history.append(version)
    state.ever_live = list(dict.fromkeys([*state.ever_live, version]))


def _weight_files(model: Checkpoint) -> list[Path]:
    return [path(step) for step in Step for path in (model.weights_path, model.graph_path)]


def _read_json(path: Path) -> dict[str, Any]:
    try:
        values = json.loads(path.read_bytes())
        is_newer = values["format"] > FORMAT
    except (ValueError, KeyError, TypeError) as error:
        raise InputError(f"{path} is damaged. Restore it from a backup, or remove it.") from error
    if is_newer:
        raise InputError(f"{path} is from a newer MeaFormer. Upgrade MeaFormer.")
    return values


def _write_json(path: Path, values: Mapping[str, Any]) -> None:
    with atomic_write(path) as draft:
        draft.write_text(json.dumps({"format": FORMAT, **values}, indent=1) + "\n")
