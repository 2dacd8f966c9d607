"""The real keyword spotter, from one recipe to all four targets."""

import pytest

from tests.support import needs

RECIPE = needs.ROOT / "recipes" / "linux" / "kws-everywhere.yaml"
EVIDENCE = {
    "stm32f746": "emulated",
    "rk3588": "simulated",
    "jetson-orin": "simulated",
    "linux-cpu": "simulated",
}
pytestmark = pytest.mark.xdist_group("rknn")


def test_one_recipe_gives_four_bundles_within_a_point_and_a_half(product):
    data = needs.data()
    assert product("deploy", RECIPE, DATA=data).code == 0
    assert len(product.bundles()) == 4
    for target, evidence in EVIDENCE.items():
        figures = product.report(f"kws/{target}")["figures"]
        assert figures["accuracy"]["evidence"] == evidence
        assert figures["accuracy"]["samples"] == 960
        assert figures["source_accuracy"]["value"] > 0.92
        assert figures["accuracy_drop"]["value"] <= 0.015

    # The simulator needs a compile of its own, but the file that ships is not made again.
    shipped = product.folder / "out/kws/rk3588/payload/model.rknn"
    before, other_set = shipped.read_bytes(), data / "speech_commands" / "calibration"
    changed = ("--set=target=rk3588", f"--set=evaluation={other_set}", "--set=accept=null")
    assert product("deploy", RECIPE, *changed, DATA=data).code == 0
    report = product.report("kws/rk3588")
    assert report["figures"]["accuracy"]["samples"] == 240
    assert next(stage for stage in report["stages"] if stage["name"] == "build")["cached"]
    assert shipped.read_bytes() == before

    # No board: a limit on speed is unproven, unless it admits the estimate.
    on_orin = ("deploy", RECIPE, "--set=target=jetson-orin", "--set=accept.throughput.min=60FPS")
    assert product(*on_orin, DATA=data).code == 3
    assert product(*on_orin, "--set=accept.throughput.evidence=estimated", DATA=data).code == 0

    # A fallback that costs no MACs still fails a limit on partitions.
    split = (
        "--set=delegate.ops.deny=[SOFTMAX]",
        "--set=accept.partitions={max: 1, evidence: estimated}",
    )
    assert product("deploy", RECIPE, "--set=target=jetson-orin", *split, DATA=data).code == 1
