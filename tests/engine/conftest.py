from tests.engine.fixtures import broker

__all__ = ["broker"]
