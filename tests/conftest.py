import pytest


@pytest.fixture(scope="session", autouse=True)
def _own_config_folder(tmp_path_factory):
    """No test touches the user's development key."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CONFIG_HOME", str(tmp_path_factory.mktemp("config")))
        yield
