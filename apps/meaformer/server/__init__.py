"""The MONAI Label server."""
