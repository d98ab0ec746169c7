"""The process in which a server trains or scores. `trainers.background.Job` runs it."""

import json
import logging
import os
import pickle
import signal
import sys
import threading
import warnings
from contextlib import suppress
from typing import Any

COMMAND = (sys.executable, "-P", "-m", "meaformer.server.worker")


def main() -> None:
    _stand_back()
    orders = pickle.load(sys.stdin.buffer)
    threading.Thread(target=_end_with_the_server, daemon=True).start()
    # Standard output is the server's line to us, and libraries' messages can quote patient data.
    answers, sys.stdout = sys.stdout, sys.stderr
    warnings.simplefilter("ignore")
    logging.getLogger().setLevel(logging.CRITICAL)
    logging.getLogger("pydicom").setLevel(logging.CRITICAL)
    logging.getLogger("meaformer").setLevel(logging.ERROR)

    def send(**news: Any) -> None:
        print(json.dumps(news), file=answers, flush=True)

    def tell(words: str, done: float | None) -> None:
        send(log=words) if done is None else send(doing=words, done=done)

    from meaformer.server.errors import explain

    try:
        send(result=_work(orders["settings"], orders["request"], tell))
    except Exception as error:
        send(error=explain(error))
    os._exit(0)


def _work(settings: Any, request: dict[str, Any], tell: Any) -> dict[str, Any]:
    from meaformer.server.scoring import score_images
    from meaformer.server.site import Site
    from meaformer.server.site_labels import SiteLabels
    from meaformer.trainers.retraining import Retraining

    site = Site(settings, None)  # type: ignore[arg-type]
    if "method" in request:
        return score_images(site, tell)
    registry = site.measurers.registry
    return Retraining(SiteLabels(site), site.store, registry, settings.device, tell)(
        request["updates"]
    )


def _stand_back() -> None:
    """Run only when readers leave the processor idle, and leave them a core even then."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    cores = os.cpu_count() or 1
    if hasattr(os, "nice"):
        os.nice(19)
    if sys.platform == "linux":
        cores = len(os.sched_getaffinity(0))
        with suppress(OSError):  # Some containers allow no other policy.
            os.sched_setscheduler(0, os.SCHED_IDLE, os.sched_param(0))
    os.environ.setdefault("OMP_NUM_THREADS", str(max(cores - 1, 1)))


def _end_with_the_server() -> None:
    sys.stdin.buffer.read()
    os._exit(1)


if __name__ == "__main__":
    main()
