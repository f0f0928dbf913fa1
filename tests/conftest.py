import numpy as np
import pytest
from hypothesis import settings

pytest.register_assert_rewrite("support")
pytest_plugins = ["pytester"]

settings.register_profile("seeded", derandomize=True, database=None, deadline=None)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with np.errstate(all="ignore"):  # the faulty candidates overflow freely
        yield
