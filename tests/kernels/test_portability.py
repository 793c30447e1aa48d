"""Estimates are the same on a processor without AVX2, and after pickling."""

import os
import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np

from diachro_fast import Dater

ROOT = Path(__file__).parents[2]
DATING_SCRIPT = """
import pickle, sys
from diachro_fast import Dater
from diachro_fast.kernels.embedding import sum_embeddings
estimates = Dater.load().date_many(pickle.load(sys.stdin.buffer))
pickle.dump((estimates, "".join(sum_embeddings.inspect_asm().values())), sys.stdout.buffer)
"""


def test_generic_cpu_gives_same_estimates(tmp_path):
    paths = [*ROOT.glob("tests/samples/*.txt"), *ROOT.glob("examples/*.txt")]
    texts = [path.read_text("utf-8") for path in sorted(paths)]
    texts += [" ".join(texts), " ".join(texts).upper() * 9, "Œuvre 𝔣 ﬁn " * 40, ""]
    environment = os.environ | {"NUMBA_CPU_NAME": "generic", "NUMBA_CACHE_DIR": str(tmp_path)}
    command = [sys.executable, "-c", DATING_SCRIPT]
    output = subprocess.check_output(command, input=pickle.dumps(texts), env=environment)
    estimates, assembly = pickle.loads(output)
    assert "sum_embeddings" in assembly and "%ymm" not in assembly
    for actual, expected in zip(estimates, Dater.load().date_many(texts), strict=True):
        for field in ("status", "year", "low", "high", "words", "message"):
            assert getattr(actual, field) == getattr(expected, field)
        np.testing.assert_allclose(actual.distribution, expected.distribution, atol=1e-5)


def test_pickled_dater_gives_same_estimate():
    dater, text = Dater.load(), (ROOT / "examples/synthetic-gazette.txt").read_text("utf-8")
    assert pickle.loads(pickle.dumps(dater)).date(text) == dater.date(text)
