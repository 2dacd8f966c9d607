# whisper-tiny: the encoder runs on the NPU, and the decoder on the CPU in `transcribe`.
# `nox -s bench -- speech whisper` exports the models and runs this recipe.
name: whisper
model: ${MODELS}/whisper/encoder.onnx
task:
  type: speech
  decode:
    function: whisper_decoder.py:transcribe
    files:
      - ${MODELS}/whisper/decoder
preprocess:
  - audio: {rate: 16 kHz, length: 30 s}
  - log_mel:
      frame: 25 ms
      hop: 10 ms
      fft: 400
      mels: 80
      center: reflect
      spectrum: power
      mel_scale: slaney
      triangles: hertz
      mel_norm: area
      log: log10
      log_floor: 1e-10
      floor_mode: clamp
      dynamic_range: 8
      frames: [0, 3000]
  - normalize: {mean: -4, std: 4}
evaluation: ${DATA}/librispeech
quantize: fp16
target: rk3588
delegate: {fallback: forbid}
accept:
  wer: {max: 20%}
  accuracy_drop: {max: 0.5%}
