from tests.compare.conftest import site

__all__ = ["site"]
