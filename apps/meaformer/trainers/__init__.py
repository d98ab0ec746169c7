"""MONAI Label training tasks and strategies over the engine."""
