# YOLOX-nano in fp16 on both accelerators. Boxes are decoded and suppressed outside the graph.
name: yolox
model: ${DATA}/det_yolox_nano/yolox_nano.onnx
task:
  type: detection
  decode: yolox
  labels: ${DATA}/coco_open/labels.txt
  min_score: 0.01
  nms_iou: 0.65
preprocess:
  - image: {size: [416, 416], fit: letterbox, anchor: top-left, fill: 114, order: bgr}
evaluation:
  path: ${DATA}/coco_open/val
  annotations: ${DATA}/coco_open/instances_val.json
quantize: fp16
target:
  - name: rk3588
    build: {input_type: uint8}
  - jetson-orin
accept:
  accuracy_drop: {max: 0.5%}
