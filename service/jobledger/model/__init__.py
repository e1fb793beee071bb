"""Records and their rules. Nothing here does I/O or reads a clock."""
