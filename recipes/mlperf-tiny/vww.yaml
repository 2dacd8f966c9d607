# MLPerf Tiny visual wake words: the reference int8 MobileNet, on COCO images.
version: 1
name: vww
model: ${DATA}/vww_mobilenet/vww_96_int8.tflite
task:
  type: classification
  labels: ${DATA}/vww_mobilenet/labels.txt
preprocess:
  - image: {size: [96, 96], fit: stretch, scale: 1/255}
evaluation: ${DATA}/coco_open/vww_labels.csv
target: stm32f746
accept:
  accuracy: {min: 80%}
  accuracy_drop: {max: 2%} # one of these 139 images is 0.7 points
  flash: {max: 128 KiB}
  ram: {max: 80 KiB}
  latency: {max: 50 ms, evidence: estimated}
