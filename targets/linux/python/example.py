"""python3 example.py [INPUT.npy...]: runs this payload's model once, and prints its answer.

Give a file for each of the model's inputs, preprocessed as manifest.json says. Without files, the
inputs are zeros.
"""

import sys

import numpy as np
from deployed import Model, decoder

with Model() as model:
    specs, pixels = model.manifest["inputs"], model.manifest["pixels"]
    zeros = [np.zeros(spec["shape"], pixels["dtype"] if pixels else "float32") for spec in specs]
    values = [np.load(file) for file in sys.argv[1:]] or zeros
    outputs = model.run({spec["name"]: value for spec, value in zip(specs, values)})
    print(decoder(model)(outputs))
