from copy import deepcopy

import pytest

from prober.tabmemcheck.settings import config


@pytest.fixture(autouse=True)
def fresh_config():
    before = deepcopy(config)
    yield
    config.clear()
    config.update(before)
