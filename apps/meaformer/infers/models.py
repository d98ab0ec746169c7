"""The one place that hands out a measurer, by model version."""

import threading
from pathlib import Path

from cachetools import LRUCache

from meaformer.lib.core.errors import InputError
from meaformer.lib.measuring.measurer import Measurer
from meaformer.lib.network.checkpoint import Checkpoint
from meaformer.lib.training.registry import Registry

MOST_LOADED = 6


class Measurers:
    """The registry is asked each time, so a promotion or a rollback needs no restart."""

    def __init__(self, model: Path | None, device: str | None, workspace: Path) -> None:
        self.registry = Registry(workspace)
        self._first, self._chosen, self._device = Checkpoint.open(model), model is not None, device
        self._loaded: LRUCache[str, Measurer] = LRUCache(MOST_LOADED)
        self._lock = threading.Lock()

    def start(self) -> None:
        """Keep a copy of the first model, since patients stay pinned to it through upgrades."""
        self._loaded[self._first.version] = Measurer(self._first.folder, self._device)
        self.registry.start_with(self._first, self._chosen)
        self.get()

    @property
    def current_version(self) -> str:
        return self.registry.live or self._first.version

    def get(self, version: str | None = None) -> Measurer:
        """The measurer of that version, or else the live one."""
        version = version or self.current_version
        with self._lock:
            if version not in self._loaded:
                self._loaded[version] = Measurer(self._checkpoint(version).folder, self._device)
            return self._loaded[version]

    def _checkpoint(self, version: str) -> Checkpoint:
        if kept := self.registry.checkpoint(version):
            return kept
        if version == self._first.version:
            return self._first
        raise InputError(
            f"The model {version} is missing from {self.registry.folder}. Restore it, or choose a "
            "live model with `meaformer models use` and remeasure all of the patient's visits."
        )
