"""RECIST 1.1 and iRECIST: one rules engine for tables of reads, SDTM and evolution graphs."""

from meaformer.lib.response.engine import assess
from meaformer.lib.response.graphs import assess_graph
from meaformer.lib.response.history import Criteria, Protocol
from meaformer.lib.response.outcome import Outcome, best_response
from meaformer.lib.response.protocol import ORGANS
from meaformer.lib.response.result import Response

__all__ = [
    "ORGANS",
    "Criteria",
    "Outcome",
    "Protocol",
    "Response",
    "assess",
    "assess_graph",
    "best_response",
]
