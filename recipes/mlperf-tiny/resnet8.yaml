# MLPerf Tiny image classification: the reference int8 ResNet-8, on CIFAR-10.
version: 1
name: resnet8
model: ${DATA}/ic_resnet8/pretrainedResnet_quant.tflite
task:
  type: classification
  labels: ${DATA}/ic_resnet8/labels.txt
preprocess:
  - image: {size: [32, 32]} # raw pixels, 0 to 255
evaluation: ${DATA}/cifar10/eval
target: stm32f746
accept:
  # The model scores 87% on all of CIFAR-10; these 1,000 images are two points harder.
  accuracy: {min: 84%}
  accuracy_drop: {max: 1%}
  flash: {max: 128 KiB}
  ram: {max: 64 KiB}
  latency: {max: 100 ms, evidence: estimated}
