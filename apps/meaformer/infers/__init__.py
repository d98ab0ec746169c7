"""MONAI Label inference tasks over the engine."""
