# A keyword spotter on the STM32F746. The model and the clips are the project's own, and all of the
# speech is synthetic: kws/make_assets.py makes them.
version: 1
name: kws
model: kws/model.keras
task:
  type: classification
  labels: [yes, no, up, down, stop, go, silence, unknown]
preprocess:
  - audio: {rate: 16 kHz, length: 1 s, normalize: peak}
  - mfcc: {frame: 30 ms, hop: 20 ms, fft: 512, mels: 40, band: [20 Hz, 4 kHz], coefficients: 10}
calibration: kws/calibration
evaluation: kws/evaluation   # voices that the model never heard in training
quantize: int8
target: stm32f746
delegate:
  ops:
    allow: [CONV_2D, DEPTHWISE_CONV_2D, PAD, ADD, MEAN, FULLY_CONNECTED, SOFTMAX]
accept:
  accuracy: {min: 88%}
  accuracy_drop: {max: 2%}   # points lost against the Keras model, on the same clips
  flash: {max: 48 KiB}
  ram: {max: 24 KiB}
  latency: {max: 15 ms, evidence: estimated}
