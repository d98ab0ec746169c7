"""The reading routes, called as the panel calls them."""

import json

import numpy as np

from meaformer.lib.core.region import Region
from meaformer.lib.measuring.masks import measure_region
from meaformer.server.viewer.sheet import Outline


class Panel:
    def __init__(self, server, study, start="saved"):
        self.server, self.study = server, study
        reply = server.get("/reading/open", image=study.image, start=start)
        *self.progress, last = map(json.loads, reply.text.splitlines())
        assert "error" not in last, last
        self.opened = last["result"]
        self.view = self.opened["view"]
        self.version = (self.opened["receipt"] or {"version": 0})["version"]

    @property
    def entries(self):
        return {entry["id"]: entry for entry in self.view["sheet"]["entries"]}

    @property
    def rows(self):
        return self.view["rows"]

    @property
    def response(self):
        return self.view["response"]

    def post(self, route, **body):
        body = {"sheet": self.view["sheet"], **body}
        return self.server.request("POST", f"/reading/{route}", json=body)

    def do(self, type, **fields):
        reply = self.post("edit", action={"type": type, **fields})
        assert reply.ok, reply.text
        self.view = reply.json()
        return self.view["selected"]

    def refusal(self, type, **fields):
        reply = self.post("edit", action={"type": type, **fields})
        assert 400 <= reply.status_code < 500, reply.text
        return reply.json()["detail"]

    def prompt(self, *points_mm, tool="click", id=None):
        return self.do("prompt", tool=tool, points_mm=[list(p) for p in points_mm], id=id)

    def save(self):
        reply = self.post("save", based_on=self.version)
        assert reply.ok, reply.text
        self.view, self.version = reply.json()["view"], reply.json()["receipt"]["version"]
        return reply.json()["receipt"]

    def lesion(self, lesion_id):
        return Outline(**self.entries[lesion_id]["outline"]).lesion(self.study.geometry)

    def put(self, lesion_id, name, /, part=np.s_[:], **fields):
        """Enter a true outline, so that a test of the rules does not hang on the model."""
        true = self.study.region(name)
        voxels = np.zeros_like(true.voxels)
        voxels[part] = true.voxels[part]
        region = Region.from_mask(true.geometry, voxels, true.corner_kji)
        lesion = measure_region(region, self.study[name].node)
        entries = self.entries
        entries[lesion_id] = {
            "id": lesion_id,
            "status": "measured",
            "center_mm": lesion.center_mm.tolist(),
            "outline": Outline.of(lesion).model_dump(mode="json"),
            **fields,
        }
        self.view["sheet"]["entries"] = list(entries.values())
        self.do("refresh")
