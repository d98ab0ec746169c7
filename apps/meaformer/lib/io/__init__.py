"""Reading and writing images, DICOM objects and tables."""
