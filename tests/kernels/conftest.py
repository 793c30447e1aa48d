import numpy as np
import pytest


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def texts():
    """Four degenerate texts, one with long tokens and a number, and a long repetitive one."""
    return [
        "",
        "a",
        "?",
        "Привет, мир 你好",
        "Le roi est mort, vive le roi ! "
        "L'anticonstitutionnellement anticonstitutionnellemant 1830.",
        "le chemin de fer du Nord et le chemin de fer de l'Est " * 70,
    ]
