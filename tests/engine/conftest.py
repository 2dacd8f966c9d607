import pytest

from recipe_runner.engine.containers.images import DEBIAN_BASE


@pytest.fixture(scope="session", autouse=True)
def _no_image_registry():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("RECIPE_RUNNER_BASE_IMAGE", DEBIAN_BASE)
        yield


@pytest.fixture
def cache(tmp_path):
    return tmp_path / "cache"


@pytest.fixture
def model(tmp_path):
    (tmp_path / "model.bin").write_text("weights")
    return tmp_path / "model.bin"


@pytest.fixture
def clips(tmp_path):
    (tmp_path / "clips").mkdir()
    paths = [tmp_path / "clips" / f"{name}.wav" for name in "abc"]
    for path in paths:
        path.write_text(path.stem)
    return paths
