import os
from pathlib import Path

import pytest

SHARED = Path(__file__).resolve().parents[2] / "shared" / "data"


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    os.environ["MCREASON_CACHE"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(scope="session")
def public_data():
    """The folder of public data sets, which is no part of the project."""
    if not SHARED.is_dir():
        pytest.skip("the public data sets are not in ../shared/data")
    return SHARED
