import pytest


@pytest.fixture(autouse=True)
def no_endpoint_from_the_environment(monkeypatch):
    for name in ("LLM_API_KEY", "LLM_BASE_URL"):
        monkeypatch.delenv(name, raising=False)
