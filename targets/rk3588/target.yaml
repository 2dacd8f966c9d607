version: 1
name: rk3588
description: Rockchip RK3588, three NPU cores, through rknn-toolkit2 and librknnrt
backend: rknn
hardware:
  platform: rk3588 # the toolkit's name for the chip
  npu_cores: 3
  # The board is this target if /proc/device-tree/compatible lists any of these.
  identity:
    compatible: ["rockchip,rk3588", "rockchip,rk3588s", "rockchip,rk3588j"]
  cores:
    big: [4, 5, 6, 7] # Cortex-A76
    little: [0, 1, 2, 3] # Cortex-A55
  # Assumed sustained rates for the cost model, not measurements: see docs/delegation.md.
  cpu:
    macs_per_second: { fp32: 8.0e+9 } # one big core
    bytes_per_second: 8.0e+9
  accelerator:
    name: npu
    macs_per_second: { fp16: 125.0e+9, int8: 250.0e+9 } # a quarter of one core's peak
    bytes_per_second: 8.0e+9
    seconds_per_node: 5.0e-6
    seconds_per_call: 50.0e-6
    transfer_bytes_per_second: 2.0e+9
    converted_values_per_second: 0.5e+9
