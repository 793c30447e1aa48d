import pytest


@pytest.fixture(scope="session")
def bound_volume(gazette, evening_paper):
    """Six pages of about 1820, then six of about 1936."""
    return "\f".join([gazette] * 6 + [evening_paper] * 6)
