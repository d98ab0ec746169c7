"""The engine. It knows nothing of MONAI Label."""
