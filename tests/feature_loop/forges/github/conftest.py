from tests.support.github.fixture import desk, hub, team

__all__ = ["desk", "hub", "team"]
