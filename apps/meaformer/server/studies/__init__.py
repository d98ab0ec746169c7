"""Where images come from: a DICOMweb archive, a DICOM folder, or a folder of image files."""
