"""Readers of the systems that jobledger replaces."""
