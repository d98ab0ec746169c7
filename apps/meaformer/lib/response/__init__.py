"""RECIST 1.1 and iRECIST."""
