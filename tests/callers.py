"""Callers with every right, for tests that call a use case directly."""

from jobledger.config.tokens import ALL_SCOPES, Caller, Grant

ANN, BOB, OPS = (Caller.named(name, Grant(ALL_SCOPES)) for name in ("ann", "bob", "ops"))
