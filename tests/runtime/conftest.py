import pytest

from tests.support.cpp_runtime import Workshop


@pytest.fixture(scope="session")
def workshop(tmp_path_factory):
    """It builds for this machine, and its programs stop at undefined behaviour."""
    checks = ["-fsanitize=undefined", "-fno-sanitize-recover", "-D_GLIBCXX_ASSERTIONS"]
    return Workshop(tmp_path_factory.mktemp("workshop"), flags=checks)
