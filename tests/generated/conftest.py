import pytest
from hypothesis.internal.conjecture import providers


@pytest.fixture(autouse=True)
def _same_examples_in_any_order(monkeypatch):
    """Even when seeded, Hypothesis draws on the literals of whichever modules earlier tests have imported."""
    monkeypatch.setattr(providers, "_get_local_constants", providers.Constants)
    providers.CONSTANTS_CACHE.cache.clear()
    yield
    providers.CONSTANTS_CACHE.cache.clear()
