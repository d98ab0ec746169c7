"""Training and scoring as MONAI Label's clients ask for them, and the site's models."""

from typing import Any

from fastapi import APIRouter, HTTPException

from meaformer.server.errors import NotFoundError
from meaformer.server.remeasuring import remeasure
from meaformer.server.site import Site
from meaformer.trainers.background import BusyError
from meaformer.trainers.task import Trainer
from meaformer.trainers.uncertainty import UncertaintyScoring

Params = dict[str, Any] | None


def router(site: Site) -> APIRouter:
    routes = APIRouter()
    routes.include_router(_job_routes("meaformer", site.app.trainer), prefix="/train")
    routes.include_router(_job_routes("uncertainty", site.app.scorer), prefix="/scoring")

    @routes.get("/models/")
    def models() -> Any:
        registry = site.measurers.registry
        return {"live": registry.live, "versions": registry.records()}

    @routes.post("/models/remeasure")
    def remeasure_patient(image: str) -> Any:
        return remeasure(site, image)

    return routes


def _job_routes(own_name: str, task: Trainer | UncertaintyScoring) -> APIRouter:
    routes = APIRouter()

    @routes.get("/")
    def status(all: bool = False, check_if_running: bool = False) -> Any:
        state = task.job.state
        if "status" not in state or (check_if_running and not task.job.is_running):
            waits = task.summary() if isinstance(task, Trainer) else ""
            raise NotFoundError(f"It is not running. {waits}".strip())
        return [state] if all else state

    @routes.post("/{name}")
    def start(name: str, params: Params = None, run_sync: bool = False) -> Any:
        if name != own_name:
            raise NotFoundError(f"There is no {name[:80]!r}. Choose {own_name}.")
        try:
            return task(params or {}) if run_sync else task.start(params or {})
        except BusyError as error:
            raise HTTPException(429, str(error)) from None

    @routes.post("/")
    def start_all(params: Params = None, run_sync: bool = False) -> Any:
        own = (params or {}).get(own_name)
        started = start(own_name, own if isinstance(own, dict) else params, run_sync)
        return {own_name: {"result": started, "detail": None}}

    @routes.delete("/")
    def stop() -> Any:
        return task.job.stop()

    return routes
