"""The use cases, one to a file. Each works through a `core.Ledger`."""
