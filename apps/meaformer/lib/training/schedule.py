"""How one network is trained: for how long, on what batches, and how fast."""

import math
from dataclasses import dataclass

WARM_UP, LEAST_WARM_UP_UPDATES = 0.04, 30
# Of the paper's 200 epochs, the 100th and the 150th each cut the rate to a tenth.
PAPER_EPOCHS, PAPER_CUTS_AT = 200, (0.5, 0.75)


@dataclass(frozen=True)
class Schedule:
    """Training ends at whichever limit comes first."""

    batch_size: int
    learning_rate: float
    updates: float = math.inf
    seconds: float = math.inf
    generated_share: float = 0.3
    seed: int = 0
    fine_tuning: bool = False
    """The network rehearses what it knew, keeps batch norm's statistics, and does not decay."""
    as_published: bool = False
    """Adam and the paper's steps down in rate, in place of Muon and a linear fall."""
    full_precision: bool = False

    def fraction_done(self, updates: int, seconds: float) -> float:
        return max(updates / self.updates, seconds / self.seconds)

    def rate_at(self, done: float, update: int) -> float:
        if self.as_published:
            return self.learning_rate * 0.1 ** sum(done >= cut for cut in PAPER_CUTS_AT)
        return self.learning_rate * min(done / WARM_UP, update / LEAST_WARM_UP_UPDATES, 1 - done)
