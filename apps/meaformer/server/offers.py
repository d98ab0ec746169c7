"""What the model lately answered for each image, to tell an accepted label from an edited one."""

import threading
from collections import deque
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from cachetools import LRUCache

from meaformer.lib.core.lesion import Lesion
from meaformer.lib.store.reads import Read

MAX_IMAGES = 128
MAX_CLICKS = 256


@dataclass
class Offered:
    clicks: deque[tuple[Lesion, Mapping[str, Any]]] = field(
        default_factory=lambda: deque(maxlen=MAX_CLICKS)
    )
    """Each lesion with the prompt that gave it, newest last."""
    follow_up: Read | None = None


class Offers:
    def __init__(self) -> None:
        self._held: LRUCache[str, Offered] = LRUCache(MAX_IMAGES)
        self._lock = threading.Lock()

    def on(self, image: str) -> Offered:
        with self._lock:
            return self._held.setdefault(image, Offered())
