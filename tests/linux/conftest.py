import subprocess
import sys

import pytest

from recipe_runner.toolchains.provision import interpreter
from tests.support import needs


@pytest.fixture(scope="session")
def old_runtime(tmp_path_factory):
    """The Python of an environment with the real tflite-runtime 2.14, and no ai-edge-litert."""
    prefix = tmp_path_factory.mktemp("tflite-runtime")
    source = needs.ROOT / "environments" / "tflite-runtime.in"
    provision = [sys.executable, "-m", "recipe_runner.toolchains.provision", source, prefix]
    subprocess.run(provision, check=True)
    return interpreter(prefix)
