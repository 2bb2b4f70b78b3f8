import os
import tarfile
from pathlib import Path

import pytest
from hypothesis import settings

CORPUS = Path(__file__).resolve().parents[2] / "shared" / "corpus"

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=50, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def corpus(tmp_path_factory):
    """corpus("five") is that archive, unpacked. Copy a tree before you change it."""
    unpacked = Path(os.environ.get("TOSA_SWEEP_CORPUS") or tmp_path_factory.mktemp("corpus"))

    def tree(name):
        archive = CORPUS / f"{name}.tar.xz"
        if not (unpacked / name).exists():
            if not archive.exists():
                pytest.skip(f"the corpus archive {archive.name} is not beside this checkout")
            with tarfile.open(archive) as tar:
                tar.extractall(unpacked / name, filter="data")
        return unpacked / name

    return tree
