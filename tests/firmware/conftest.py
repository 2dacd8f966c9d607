import pytest

from tests.support.firmware import build_graph, small_cnn


@pytest.fixture(scope="session")
def built(tmp_path_factory):
    return build_graph(small_cnn(), tmp_path_factory.mktemp("firmware"))
