version: 1
name: linux-cpu
description: Any 64-bit Linux machine, through LiteRT with XNNPACK or an external delegate
backend: litert
hardware:
  # Any Linux machine is this target. A board of your own can list `compatible` strings here.
  identity: {}
  # Left empty, big and little cores are told apart on the board by their capacity.
  cores: {}
  # Assumed sustained rates of a Cortex-A72 class board, not measurements: see docs/delegation.md.
  cpu:
    macs_per_second: { fp32: 4.0e+9, fp16: 4.0e+9, int8: 6.0e+9 }
    bytes_per_second: 2.0e+9
  accelerator:
    name: xnnpack # it shares the CPU's memory, so nothing is copied or converted
    macs_per_second: { fp32: 10.0e+9, fp16: 10.0e+9, int8: 15.0e+9 }
    bytes_per_second: 4.0e+9
