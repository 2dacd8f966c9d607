# wav2vec2-base in float, for clips of up to 12 s. In dynamic-range it needs `keep_float: [CONV_2D]`.
# `nox -s bench -- speech wav2vec2` exports the model and runs this recipe.
name: wav2vec2
model: ${MODELS}/wav2vec2/model.onnx
task:
  type: speech
  decode: ctc
  labels: ${MODELS}/wav2vec2/vocab.json
preprocess:
  - audio: {rate: 16 kHz, length: 12 s, normalize: standard}
evaluation: ${DATA}/librispeech
quantize: fp32
target: linux-cpu
accept:
  wer: {max: 13%}
  accuracy_drop: {max: 1%}
