import signal

import pytest

from tests.support.product import Product

# In a background job SIGINT is ignored, which the processes that tests interrupt would inherit.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(scope="session", autouse=True)
def _own_config_folder(tmp_path_factory):
    """No test touches the user's development key."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CONFIG_HOME", str(tmp_path_factory.mktemp("config")))
        yield


@pytest.fixture(scope="session")
def shared_cache(tmp_path_factory, worker_id):
    """One cache for the whole test run, across xdist's workers."""
    base = tmp_path_factory.getbasetemp()
    return (base if worker_id == "master" else base.parent) / "shared-cache"


@pytest.fixture
def product(tmp_path, shared_cache):
    return Product(tmp_path, shared_cache)
