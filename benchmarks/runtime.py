"""The frame rate of the C++ pipeline in each mode, with stages of 12, 45 and 8 ms.

nox -s bench -- runtime

The stages sleep, so this measures the pipeline alone, filling and draining included. The exit code
is 1 if a mode misses its goal. It needs g++.
"""

import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

SOURCES = Path(__file__).resolve().parents[1] / "targets" / "linux" / "cpp"
FRAMES = 150
STAGES_MS = (12, 45, 8)
# The time of a mode's slowest thread, and the least frame rate that passes.
MODES = {"serial": (65, 15.35), "two-stage": (53, 18.3), "three-stage": (45, 21.5)}


def measure() -> list[list[float]]:
    with TemporaryDirectory() as folder:
        program = str(Path(folder) / "runtime")
        files = [SOURCES / "src" / name for name in ("pipeline.cpp", "cores.cpp")]
        flags = ["-std=c++17", "-O2", "-pthread", f"-I{SOURCES / 'include'}", "-o", program]
        subprocess.run(["g++", *flags, Path(__file__).with_suffix(".cpp"), *files], check=True)
        text = subprocess.check_output([program, *map(str, (FRAMES, *STAGES_MS))], text=True)
    return [list(map(float, line.split())) for line in text.splitlines()]


def main() -> int:
    print("| Mode | FPS | Bound | Goal | Stages, ms |\n|---|---|---|---|---|")
    missed = False
    for (mode, (slowest, goal)), (rate, *stages) in zip(MODES.items(), measure(), strict=True):
        times = ", ".join(f"{stage:.2f}" for stage in stages)
        print(f"| {mode} | {rate:.2f} | {1000 / slowest:.2f} | {goal} | {times} |")
        missed |= rate < goal
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
