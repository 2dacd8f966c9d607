"""The README's way in: nox, called from a folder of the user's."""

import shutil
import sys

import pytest

from tests.support.needs import ROOT
from tests.support.product import DEMO, run

pytestmark = pytest.mark.xdist_group("nox")


@pytest.fixture
def nox(product):
    def session(name, *words, root=ROOT, **variables):
        command = [sys.executable, "-m", "nox", "-f", root / "noxfile.py", "-s", name, "--", *words]
        return run(command, product.folder, **product.variables | {"PYTHONPATH": ""} | variables)

    return session


def test_paths_are_the_callers_and_a_repeat_sets_nothing_up(nox, product):
    (product.folder / "mine.yaml").write_text(f"extends: {DEMO}\n")
    assert nox("cli", "keygen", "key").code == 0
    done = nox("deploy", "mine.yaml", "--key", "key")
    assert done.code == 0
    assert "Setting up" not in done.text
    assert nox("cli", "verify", *product.bundles(), "--key", "key.pub").code == 0


@pytest.mark.parametrize(
    ("words", "code"),
    [
        (["--set", "accept.macs.max=10"], 1),
        (["--set", "modle=x"], 2),
        (["--set", "accept.power.max=1W"], 3),
        (["--executor", "docker"], 4),
    ],
)
def test_exit_codes_survive_nox(nox, product, words, code):
    assert nox("deploy", DEMO, *words, DOCKER_HOST=f"unix://{product.folder}/none").code == code
    assert product.bundles() == []


def test_a_recipe_sees_only_the_callers_variables(nox, product, monkeypatch):
    monkeypatch.delenv("DATA", raising=False)
    (product.folder / "mine.yaml").write_text(f"extends: {DEMO}\nname: ${{DATA:-mine}}\n")
    assert "mine/stm32f746: ok" in nox("cli", "check", "mine.yaml").text


def test_a_set_up_that_fails_is_not_taken_for_a_missed_limit(nox, tmp_path):
    shutil.copytree(ROOT / "environments", tmp_path / "checkout" / "environments")
    shutil.copy(ROOT / "noxfile.py", tmp_path / "checkout")
    done = nox("deploy", DEMO, root=tmp_path / "checkout", PIP_NO_INDEX="1")
    assert done.code == 4
    assert "The set-up failed" in done.text
