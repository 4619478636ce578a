import pytest

from tests.tasks.env.support import Corridor, Made


@pytest.fixture
def made(monkeypatch):
    monkeypatch.setattr(Corridor, "made", Made())
    return Corridor.made
