"""The retraining itself, in this process, on a site that no server runs."""

import errno
import sqlite3
from dataclasses import replace

import numpy as np
import pytest

from meaformer import generate_patient
from meaformer.lib.core.evolution import Finding, Status
from meaformer.lib.core.region import Region
from meaformer.lib.evaluation import gate
from meaformer.lib.io.dicom_results import write_dicom_results
from meaformer.lib.io.labels import Identity, LabelledLesion
from meaformer.lib.io.lesion_table import BadCase
from meaformer.lib.io.seg_writer import build_seg
from meaformer.lib.io.sr_writer import build_sr
from meaformer.lib.measuring.masks import measure_region
from meaformer.lib.phantoms.patient import COARSE
from meaformer.lib.store.reads import Origin, Provenance, Read
from meaformer.lib.training import loop, run
from meaformer.server.settings import Settings
from meaformer.server.site import Site
from meaformer.server.site_labels import SiteLabels
from meaformer.trainers.retraining import Retraining
from tests.server.cases import dicom_case


def open_site(studies, workspace):
    site = Site(Settings(str(studies), workspace), None)
    site.measurers.start()
    return site


def save(site, scan, origin=Origin.DRAWN, **extra):
    lesion = measure_region(Region.from_mask(site.volume(scan.name).geometry, scan.mask))
    finding = Finding("L1", Status.MEASURED, lesion.center_mm, lesion)
    visit = replace(site.blank_visit(scan.name), findings=(finding,))
    site.store.save(Read(visit, {"L1": Provenance(origin, extra=extra)}), site._scan(scan.name))


def cases_of(site):
    labels = SiteLabels(site)
    return [one for image in labels.images() for one in labels.cases(image)]


def test_only_what_a_reader_stands_behind_is_a_label(scans, studies, tmp_path):
    site = open_site(studies, tmp_path)
    for scan, origin in zip(scans, Origin, strict=False):
        save(site, scan, origin)
    save(site, scans[4], Origin.EDITED, own_calipers=True)
    save(site, scans[5])
    site.store.withdraw(scans[5].name, "reader")
    found = [(x.case.name, x.judges, bool(x.case.masks)) for x in cases_of(site)]
    assert found == [
        (f"{scans[1].name} L1", False, True),
        (f"{scans[2].name} L1", True, True),
        (f"{scans[3].name} L1", True, True),
        (f"{scans[4].name} L1", True, False),
    ]


def test_each_part_of_a_label_is_a_lesion(scans, studies, tmp_path):
    site, mask = open_site(studies, tmp_path), scans[0].mask.copy()
    mask[:3, :4, :4] = mask[-1, -1, -1] = True
    save(site, replace(scans[0], mask=mask))
    assert [x.case.masks[0].voxels.sum() for x in cases_of(site)] == [48, scans[0].mask.sum()]


def test_the_archive_s_seg_and_sr_are_labels_but_not_organs_or_unread_answers(tmp_path):
    visit, studies = generate_patient(shape_kji=COARSE).visits[0], tmp_path / "studies"
    outlined, measured = (dicom_case(visit, studies / name, name) for name in ("a", "b"))

    def lesion(case, name, label, model=None):
        region = Region.from_mask(case.volume.geometry, case.labels({name: 1}))
        return LabelledLesion(replace(measure_region(region), model_version=model), label)

    theirs = Identity(description="Reading room")
    drawn = [lesion(outlined, "liver-shrinks", "Liver lesion"), lesion(outlined, "node", "Aorta")]
    build_seg(outlined.volume, drawn, theirs).save_as(studies / "seg.dcm")
    unread = [lesion(outlined, "lung-splits", "Unread", model="compact-0")]
    write_dicom_results(studies / "measured", outlined.volume, unread)
    calipers = [lesion(measured, "lung-grows", "Nodule")]
    report = build_sr(measured.volume, calipers, Identity(description="Reading room"))
    report.save_as(studies / "sr.dcm")

    weak, skipped, solid = sorted(cases_of(open_site(studies, tmp_path / "workspace")), key=_order)
    assert solid.case.name.endswith("Liver lesion")
    assert (solid.case.patient, solid.judges, len(solid.case.masks)) == ("a", True, 1)
    assert "no reader has confirmed" in skipped.reason
    long_mm = np.linalg.norm(np.diff(weak.case.recist_ij[0], axis=0)) * 360 / 128
    assert long_mm == pytest.approx(calipers[0].lesion.long_axis_mm, abs=0.1)


def _order(one):
    return 1 if isinstance(one, BadCase) else 2 * len(one.case.masks)


def test_a_model_made_live_during_training_stays_live(
    scans, studies, other_model, tmp_path, monkeypatch
):
    site = open_site(studies, tmp_path)
    registry, chosen = site.measurers.registry, replace(other_model, version="compact-chosen")
    registry.add(chosen, {"outcome": "given"})

    def train_while_a_user_chooses(*given):
        registry.use(chosen.version)
        return other_model

    monkeypatch.setattr(run, "train", train_while_a_user_chooses)
    monkeypatch.setattr(gate, "gross_failures", lambda *models: [])
    monkeypatch.setattr(gate, "decide", lambda *found: gate.Verdict(gate.Outcome.PROMOTED, ""))
    Retraining(SiteLabels(site), site.store, registry, "cpu", lambda *news: None)(8)
    assert registry.live == chosen.version
    assert registry.records()[other_model.version]["outcome"] == "refused"


def test_faults_leave_the_live_model_alone_and_training_resumes(
    scans, studies, tmp_path, monkeypatch
):
    site, told = open_site(studies, tmp_path), []
    registry, live = site.measurers.registry, site.measurers.current_version
    for scan in scans[:3]:
        save(site, scan, Origin.ACCEPTED)
    with sqlite3.connect(site.store.path) as database:
        database.execute("DROP TRIGGER no_update_of_findings")
        database.execute("UPDATE findings SET mask = x'0102' WHERE read = 1")
    monkeypatch.setattr(loop, "UPDATES_BETWEEN_REPORTS", 2)
    monkeypatch.setattr(loop, "SECONDS_BETWEEN_SAVES", 0)
    monkeypatch.setattr(run, "FINE_TUNING_BATCH", 4)

    def retrain(tell=lambda *news: told.append(news)):
        return Retraining(SiteLabels(site), site.store, registry, "cpu", tell)(8)

    def disk_fills(doing, done):
        if doing == "Training":
            raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch, pytest.raises(loop.DivergedError):
        patch.setattr(run, "FINE_TUNING_RATE", 1e15)
        retrain()
    with pytest.raises(OSError, match="No space"):
        retrain(disk_fills)
    save(site, scans[3], Origin.ACCEPTED)
    told.clear()
    result = retrain()

    assert sum(doing == "Training" for doing, _ in told) == 3
    assert registry.records()[result["version"]]["settings"]["patients"] == 2
    assert (result["outcome"], registry.live) == ("waiting", live)
    assert result["skipped"] == [f"{scans[0].name}: Its saved labels are damaged. Save them again."]
