# MLPerf Tiny anomaly detection: the reference int8 autoencoder. Its audio has no open licence, so
# the firmware is compared with the model on seeded inputs.
version: 1
name: anomaly
model: ${DATA}/ad_autoencoder/ad01_int8.tflite
target: stm32f746
accept:
  similarity: {min: 99%}
  flash: {max: 288 KiB}
  ram: {max: 4 KiB}
  latency: {max: 3 ms, evidence: estimated}
