from tests.support.github.fixture import hub

__all__ = ["hub"]
