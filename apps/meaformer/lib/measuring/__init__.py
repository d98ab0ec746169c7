"""From a click to a lesion's mask and RECIST axes."""
