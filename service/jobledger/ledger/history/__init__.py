"""Moving history: between stores, to and from a backup, and in from other systems."""
