"""What an earlier release wrote must open in this one. Add a folder for each new format."""

import json
import tarfile
from pathlib import Path

import pytest

from recipe_runner.release.keys import load_public
from recipe_runner.release.verify import verify
from recipe_runner.report import html

BUNDLES = sorted(Path(__file__).parent.glob("released/*/*.tar.gz"))


@pytest.mark.parametrize("bundle", BUNDLES, ids=lambda bundle: bundle.parent.name)
def test_a_released_bundle_verifies_and_its_report_reads_whole(bundle):
    report = verify(bundle, [load_public(str(bundle.with_name("key.pub")))]).report
    with tarfile.open(bundle) as tar:
        stored = json.load(tar.extractfile("report.json"))
    assert json.loads(report.model_dump_json(exclude_unset=True)) == stored
    assert "93.12%" in html.render(report)
