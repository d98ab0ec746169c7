"""Finding and linking lesions across visits."""

import os

# Registration is thousands of small steps. If torch's threads spin between them, one busy core
# makes it ten times slower. This counts only if set before torch loads.
os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")
