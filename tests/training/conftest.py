import numpy as np
import pytest

from diachro_fast.readers.corpus import DatedText

SYLLABLES = [consonant + vowel for consonant in "bcdfglmnprstv" for vowel in "aeiouéè"]
COMMON_WORDS = ["le", "la", "les", "maison", "maisons", "était", "sont", "dans", "chevaux"]


@pytest.fixture(scope="session")
def make_records():
    """Return a generator of synthetic texts of 1820-1859, whose vocabulary drifts by year."""
    vocabulary_rng = np.random.default_rng(0)
    vocabulary = ["".join(vocabulary_rng.choice(SYLLABLES, 3)) for _ in range(700)]

    def generate_records(count, seed):
        rng = np.random.default_rng(seed)
        records = []
        for index in range(count):
            year = 1820 + index % 40
            word_ids = rng.normal(150 + 10 * (year - 1820), 25, 40).astype(int)
            words = [*(vocabulary[word_id] for word_id in word_ids), *rng.choice(COMMON_WORDS, 30)]
            records.append(DatedText(" ".join(rng.permutation(words)), year, f"issue {index}"))
        return records

    return generate_records
