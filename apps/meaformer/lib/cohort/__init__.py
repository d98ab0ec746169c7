"""A whole trial: many patients tracked side by side, and their results brought together."""
