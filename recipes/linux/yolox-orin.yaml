# A detector with a frame rate and a power budget to keep. Only a board can prove those, so without
# `benchmark.device` the run exits 3 and makes no bundle.
extends: yolox.yaml
name: yolox-orin
target: {name: jetson-orin, module: orin-nano, jetpack: "6.2"}
delegate: {fallback: forbid}
build: {nms: efficient}
accept:
  throughput: {min: 60 FPS}
  power: {max: 15 W}
