"""The `jobledger` command. It holds no rule of its own."""
