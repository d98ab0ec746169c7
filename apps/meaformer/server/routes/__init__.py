"""MONAI Label's REST protocol, and DICOMweb. Each route runs on a thread of its own."""
