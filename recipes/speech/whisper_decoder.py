"""Whisper's decoder on the CPU: from the encoder's output to English text, greedily."""

import json
from functools import cache
from pathlib import Path

import numpy as np
import onnxruntime

FILES = Path(__file__).parent / "decoder"
MOST_TOKENS = 224


@cache
def _load():
    options = onnxruntime.SessionOptions()
    # Idle threads must leave the cores to the application.
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    sessions = [
        onnxruntime.InferenceSession(str(FILES / name), options, providers=["CPUExecutionProvider"])
        for name in ("memory.onnx", "step.onnx")
    ]
    return *sessions, json.loads((FILES / "tokens.json").read_text(encoding="utf-8"))


def transcribe(outputs):
    memory, step, vocabulary = _load()
    keys, values = memory.run(None, {"states": outputs["states"]})
    prompt, end = vocabulary["prompt"], vocabulary["end"]
    said = []
    while len(said) < MOST_TOKENS:
        feed = {"tokens": np.array([prompt + said], np.int64), "keys": keys, "values": values}
        scores = step.run(None, feed)[0][: end + 1]  # time stamps and markers follow the end
        scores[vocabulary["suppressed"]] = -np.inf
        if scores.argmax() == end:
            break
        said.append(int(scores.argmax()))
    text = bytes.fromhex("".join(vocabulary["bytes"][token] for token in said))
    return text.decode(errors="replace").strip()
