"""Images and labels."""

from typing import Annotated, Any, Literal

from fastapi import APIRouter, Form, Query, Request, Response, UploadFile

from meaformer.lib.store.reads import FINAL
from meaformer.server.datastore import SiteDatastore, summary
from meaformer.server.routes.forms import download, json_object, received
from meaformer.server.site import Site
from meaformer.server.studies.files import suffix_of

Json = Annotated[str, Form()]
VersionNumber = Annotated[int | None, Query(ge=1, le=10**9)]


def router(site: Site) -> APIRouter:
    routes = APIRouter(prefix="/datastore")
    datastore: SiteDatastore = site.app.datastore()

    @routes.get("/")
    def listing(output: Literal["stats", "all", "train"] = "stats") -> Any:
        return {"stats": datastore.count, "all": datastore.json, "train": datastore.datalist}[
            output
        ]()

    @routes.put("/", include_in_schema=False)
    @routes.put("/image")
    def add_image(file: UploadFile, image: str = "", params: Json = "{}") -> Any:
        name = (file.filename or "").replace("\\", "/").rpartition("/")[2]
        image = image or name[: len(name) - len(suffix_of(name))]
        with received([file], site.scratch) as path:
            return {"image": datastore.add_image(image, str(path), json_object(params))}

    @routes.get("/image")
    def get_image(image: str) -> Response:
        return download(datastore.get_image_info(image)["name"], datastore.get_image(image))

    @routes.head("/image")
    def has_image(image: str) -> None:
        site.image(image)

    @routes.delete("/image")
    def remove_image(id: str) -> Any:
        datastore.remove_image(id)
        return {}

    @routes.get("/image/info")
    def get_image_info(image: str) -> Any:
        return datastore.get_image_info(image)

    @routes.put("/image/info")
    def update_image_info(image: str, info: Json = "{}") -> Any:
        datastore.update_image_info(image, json_object(info))
        return {}

    @routes.put("/label")
    def save_label(
        request: Request, image: str, label: UploadFile, tag: str = FINAL, params: Json = "{}"
    ) -> Any:
        given = json_object(params)
        given["reader"] = request.state.reader or given.get("client_id")
        with received([label], site.scratch) as path:
            saved = datastore.save(image, path, tag or FINAL, given)
        return {"image": image, "label": image, **summary(saved)}

    @routes.get("/label")
    def get_label(label: str, tag: str = FINAL, version: VersionNumber = None) -> Response:
        return download("label.nii.gz", datastore.get_label(label, tag, {"version": version}))

    @routes.head("/label")
    def has_label(image: str, tag: str = FINAL) -> None:
        datastore.get_label_info(image, tag)

    @routes.delete("/label")
    def remove_label(request: Request, id: str, tag: str = FINAL) -> Any:
        datastore.remove_label(id, tag, request.state.reader)
        return {}

    @routes.get("/label/info")
    def get_label_info(label: str, tag: str = FINAL, version: VersionNumber = None) -> Any:
        return datastore.get_label_info(label, tag, version)

    @routes.put("/label/info")
    def update_label_info(label: str, tag: str = FINAL, info: Json = "{}") -> Any:
        datastore.update_label_info(label, tag, json_object(info))
        return {}

    return routes
