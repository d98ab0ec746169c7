"""Small scans, and ways to store them as other programs do."""

import copy

import numpy as np
import pydicom
import SimpleITK as sitk
from pydicom import Dataset
from pydicom.uid import EnhancedCTImageStorage, generate_uid

from meaformer.lib.core.geometry import Geometry
from meaformer.lib.core.region import Region
from meaformer.lib.core.volume import Volume
from meaformer.lib.io.labels import LabelledLesion
from meaformer.lib.measuring.masks import measure_region
from meaformer.lib.phantoms.dicom import write_series

SHAPE_KJI = (9, 21, 27)
EVEN_MM = 2.5 * np.arange(9)
UNEVEN_MM = np.array([0, 2, 4, 6, 8, 11, 14, 17, 20.0])
LESION_HU = 300


def scan(tilt_degrees=0, depths_mm=EVEN_MM, seed=0):
    """Noise, with an ellipsoid that lies askew and off centre so that no flip goes unseen."""
    tilt = np.radians(tilt_degrees)
    origins = np.outer(depths_mm, [0, 0, 1]) + np.array([-10, 20, -300])
    steps = np.array([0.7, 0, 0]), 0.9 * np.array([0, np.cos(tilt), -np.sin(tilt)])
    hu = np.random.default_rng(seed).integers(-200, 100, SHAPE_KJI, np.int16)
    k, j, i = np.indices(SHAPE_KJI)
    hu[((i - j - 2) / 8) ** 2 + ((j - 8) / 4.5) ** 2 + ((k - 3) / 2.2) ** 2 < 1] = LESION_HU
    return Volume(hu, Geometry(SHAPE_KJI, *steps, origins, 2.5))


def lesion_in(volume):
    return measure_region(Region.from_mask(volume.geometry, volume.hu == LESION_HU))


def labelled(volume):
    """Three lesions: the first two overlap, and the last has a slice missing in its middle."""
    box = Region.from_mask(volume.geometry, np.ones((2, 5, 9), bool), (3, 6, 8))
    two_parts = np.ones((3, 3, 4), bool) * np.array([1, 0, 1], bool)[:, None, None]
    corner = Region.from_mask(volume.geometry, two_parts, (6, 18, 23))
    return [
        LabelledLesion(lesion_in(volume), "T1", 3, organ="liver"),
        LabelledLesion(measure_region(box), "Nœud <2>", 7, organ="left hilum"),
        LabelledLesion(measure_region(corner), "T3", 200),
    ]


def itk_image(volume, array=None):
    image = sitk.GetImageFromArray(volume.hu if array is None else array)
    steps = volume.geometry.affine[:3, :3]
    image.SetSpacing(np.linalg.norm(steps, axis=0).tolist())
    image.SetDirection((steps / image.GetSpacing()).ravel().tolist())
    image.SetOrigin(volume.geometry.affine[:3, 3].tolist())
    return image


def slices_of(volume, folder, **options):
    """The volume's DICOM slices as datasets, with no file left behind."""
    paths = sorted(write_series(volume, folder / "draft", **options).iterdir())
    datasets = [pydicom.dcmread(path) for path in paths]
    for path in paths:
        path.unlink()
    return datasets


def save(datasets, folder, prefix="ct"):
    folder.mkdir(parents=True, exist_ok=True)
    for n, dataset in enumerate(datasets):
        dataset.save_as(folder / f"{prefix}{n}.dcm")
    return folder


def changed(datasets, new_uids=False, **attributes):
    """Copies with these attributes set, or deleted where the value is None."""
    copies = copy.deepcopy(datasets)
    for dataset in copies:
        if new_uids:
            dataset.SOPInstanceUID = generate_uid(entropy_srcs=[dataset.SOPInstanceUID])
        for keyword, value in attributes.items():
            dataset.pop(keyword, None)
            if value is not None:
                setattr(dataset, keyword, value)
    return copies


def item(**attributes):
    dataset = Dataset()
    dataset.update(attributes)
    return dataset


def enhanced(datasets):
    """One multi-frame image of these slices, in their order."""

    def taken(dataset, *keywords):
        return [item(**{keyword: dataset.pop(keyword).value for keyword in keywords})]

    datasets = copy.deepcopy(datasets)
    image = datasets[0]
    image.SOPClassUID = image.file_meta.MediaStorageSOPClassUID = EnhancedCTImageStorage
    image.NumberOfFrames = len(datasets)
    image.PixelData = b"".join(dataset.PixelData for dataset in datasets)
    image.SharedFunctionalGroupsSequence = [
        item(PixelMeasuresSequence=taken(image, "PixelSpacing", "SliceThickness"))
    ]
    image.PerFrameFunctionalGroupsSequence = [
        item(
            PlanePositionSequence=taken(dataset, "ImagePositionPatient"),
            PlaneOrientationSequence=taken(dataset, "ImageOrientationPatient"),
            PixelValueTransformationSequence=taken(dataset, "RescaleSlope", "RescaleIntercept"),
        )
        for dataset in datasets
    ]
    return image
