"""YOLOX-nano in fp16 on the RK3588 and the Jetson Orin, beside the float model.

nox -s bench -- detection [options of deploy]
"""

import json
import os
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
OUT = ROOT / "out" / "detection"
FIGURES = ("source_accuracy", "accuracy", "delegated")


def main() -> int:
    os.environ.setdefault("DATA", str(ROOT.parent / "shared" / "data"))
    recipe = ROOT / "recipes" / "linux" / "yolox.yaml"
    command = [sys.executable, "-m", "recipe_runner", "deploy", str(recipe), f"--out={OUT}"]
    code = subprocess.run([*command, *sys.argv[1:]], check=False).returncode
    if code in (0, 1):
        print(
            "| Target | Float mAP | fp16 mAP | MACs on the accelerator |",
            "|---" * 4 + "|",
            sep="\n",
        )
        for report in sorted(OUT.glob("yolox/*/report.json")):
            figures = json.loads(report.read_text())["figures"]
            cells = [report.parent.name, *(f"{figures[name]['value']:.2%}" for name in FIGURES)]
            print(f"| {' | '.join(cells)} |")
    return code


if __name__ == "__main__":
    sys.exit(main())
