"""Reads, links and their audit trail."""
