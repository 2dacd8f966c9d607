version: 1
name: jetson-orin
description: NVIDIA Jetson Orin modules, through a TensorRT engine built on the board
backend: tensorrt
hardware:
  # The board is this target if /proc/device-tree/compatible lists any of these. A recipe that
  # names a module demands that module's own strings.
  identity:
    compatible: ["nvidia,tegra234"]
  cores: {} # Cortex-A78AE, all alike
  jetpacks: { "6.1": "10.3", "6.2": "10.3", "7.2": "10.16" } # and the TensorRT of each
  default_jetpack: "6.2"
  default_module: orin-nano
  # `speed` scales the accelerator's rates below. `watts` is the budget of the highest standard
  # power mode, not counting the Super modes.
  modules:
    orin-nano:
      compatible: ["nvidia,p3767-0003", "nvidia,p3767-0004", "nvidia,p3767-0005"]
      dla_cores: 0
      speed: 1
      watts: 15
    orin-nx:
      compatible: ["nvidia,p3767-0000", "nvidia,p3767-0001"]
      dla_cores: 2
      speed: 1.5
      watts: 25
    agx-orin:
      compatible:
        ["nvidia,p3701-0000", "nvidia,p3701-0004", "nvidia,p3701-0005", "nvidia,p3701-0008"]
      dla_cores: 2
      speed: 3
      watts: 60
  # Assumed sustained rates for the cost model, not measurements: see docs/delegation.md.
  cpu:
    macs_per_second: { fp32: 6.0e+9 } # one core
    bytes_per_second: 8.0e+9
  accelerator:
    name: gpu
    macs_per_second: { fp32: 250.0e+9, fp16: 1000.0e+9, int8: 2000.0e+9 }
    bytes_per_second: 40.0e+9
    seconds_per_node: 5.0e-6
    seconds_per_call: 50.0e-6
    transfer_bytes_per_second: 6.0e+9
    converted_values_per_second: 5.0e+9
