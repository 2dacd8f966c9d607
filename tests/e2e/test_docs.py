"""Every `sh` block of the README and the docs runs, a page at a time."""

import os
import re
import shutil
import sys
from pathlib import Path

import pytest

from tests.support import needs
from tests.support.needs import ROOT
from tests.support.product import run

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
# .ci/run has run these two to get here.
ALREADY_RUN = re.compile(r"^(pip install nox|nox -s tests)\b.*$", re.M)


def script_of(page):
    blocks = re.findall(r"^```sh\n(.*?)^```", page.read_text(), re.S | re.M)
    return ALREADY_RUN.sub("", "".join(blocks))


def name_of(page):
    return str(page.relative_to(ROOT))


@pytest.mark.parametrize("page", [page for page in PAGES if script_of(page).strip()], ids=name_of)
def test_the_commands_run(page, product):
    script = script_of(page)
    shutil.copytree(ROOT / "recipes", product.folder / "recipes")
    variables = product.variables | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    if "DATA" in script or "mlperf" in script:
        variables["DATA"] = needs.data()
    if "cosign" in script:
        needs.program("cosign")
    if "nox " in script:
        script = f'nox() {{ command nox -f "{ROOT}/noxfile.py" "$@"; }}\n{script}'
    assert (
        run(
            [needs.program("bash"), "-euo", "pipefail", "-c", script], product.folder, **variables
        ).code
        == 0
    )


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_the_links_lead_somewhere(page):
    prose = re.sub(r"```.*?```|`[^`\n]*`", "", page.read_text(), flags=re.S)
    for link in re.findall(r"\]\((?!https?:)([^)]+)\)", prose):
        file, _, anchor = link.partition("#")
        target = page.parent / file if file else page
        assert target.exists(), link
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in headings]
