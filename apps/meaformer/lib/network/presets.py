"""The sizes of the two networks: the paper's, and the compact ones that ship."""

from dataclasses import dataclass
from enum import StrEnum

INPUT_CHANNELS = 10
WIDE_WINDOW = 2.5
"""The first step's second look is this many times as wide as its first."""


class Step(StrEnum):
    LOCATE = "locate"
    """The paper's first step: the two corners of the lesion's box."""
    OUTLINE = "outline"
    """Its second: the mask and the four RECIST endpoints, on the lesion's crop."""

    @property
    def keypoints(self) -> int:
        return 2 if self is Step.LOCATE else 4


@dataclass(frozen=True)
class Architecture:
    input_size: int
    stem_width: int
    bottlenecks: int
    width: int
    """Channels of HRNet's finest branch, and of the transformer."""
    blocks: int
    stage3_modules: int
    encoder_layers: int
    decoder_layers: int
    feedforward_width: int
    skips: bool
    """Whether the head also sees the stem's finer features, which a small input needs."""
    heatmap_sigma_px: float


@dataclass(frozen=True)
class Preset:
    name: str
    architecture: Architecture
    first_window_mm: float | None
    """The side of the first step's window around the click. None means the whole slice."""
    batch_size: int
    learning_rate: float


_PAPER = Architecture(
    input_size=256,
    stem_width=64,
    bottlenecks=4,
    width=48,
    blocks=4,
    stage3_modules=4,
    encoder_layers=6,
    decoder_layers=6,
    feedforward_width=1152,  # The paper gives none; this one gives its 18.3M parameters.
    skips=False,
    heatmap_sigma_px=5,
)
_COMPACT = Architecture(
    input_size=64,
    stem_width=32,
    bottlenecks=0,
    width=32,
    blocks=2,
    stage3_modules=2,
    encoder_layers=2,
    decoder_layers=2,
    feedforward_width=128,
    skips=True,
    heatmap_sigma_px=2,
)
PRESETS = {
    "paper": Preset("paper", _PAPER, None, 16, 1e-3),
    "compact": Preset("compact", _COMPACT, 60, 32, 3e-3),
}
