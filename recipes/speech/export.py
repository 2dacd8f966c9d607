"""python export.py whisper|wav2vec2 FOLDER: exports a model from Hugging Face to ONNX.

It needs the packages of environments/export.in. The weights keep their makers' licences.
"""

import json
import sys
from pathlib import Path

import torch
from transformers import AutoTokenizer, Wav2Vec2ForCTC, WhisperForConditionalGeneration

WHISPER = ("openai/whisper-tiny", "169d4a4341b33bc18d8881c4b69c2e104e1cc0af")
WAV2VEC2 = ("facebook/wav2vec2-base-960h", "22aad52d435eb6dbaf354bdad9b0da84ce7d6156")
PROMPT = ["<|startoftranscript|>", "<|en|>", "<|transcribe|>", "<|notimestamps|>"]


class Function(torch.nn.Module):
    """A function of a model, as a module that can be exported."""

    def __init__(self, model, function):
        super().__init__()
        self.model, self.function = model, function

    def forward(self, *inputs):
        return self.function(self.model, *inputs)


def export(model, function, path, inputs, outputs, dynamic_axes=None):
    torch.onnx.export(
        Function(model, function).eval(),
        tuple(inputs.values()),
        path,
        input_names=list(inputs),
        output_names=outputs,
        dynamic_axes=dynamic_axes,
        opset_version=17,
        dynamo=False,
    )


def heads(attention, projection, states):
    return projection(states).view(1, -1, attention.num_heads, attention.head_dim).transpose(1, 2)


def memory(decoder, states):
    """What cross-attention needs of the encoder, which is the same for every token."""
    layers = [layer.encoder_attn for layer in decoder.layers]
    keys = torch.cat([heads(each, each.k_proj, states).transpose(2, 3) for each in layers])
    return keys, torch.cat([heads(each, each.v_proj, states) for each in layers])


def attend(attention, states, keys, values, mask=0):
    scores = heads(attention, attention.q_proj, states) * attention.scaling @ keys + mask
    return attention.out_proj((scores.softmax(-1) @ values).transpose(1, 2).flatten(2))


def step(decoder, tokens, keys, values):
    """The scores of the token that follows."""
    length = tokens.shape[1]
    states = decoder.embed_tokens(tokens) + decoder.embed_positions.weight[:length]
    future = torch.full((length, length), -1e9).triu(1)
    for number, layer in enumerate(decoder.layers):
        own, normal = layer.self_attn, layer.self_attn_layer_norm(states)
        own_keys = heads(own, own.k_proj, normal).transpose(2, 3)
        states = states + attend(own, normal, own_keys, heads(own, own.v_proj, normal), future)
        normal = layer.encoder_attn_layer_norm(states)
        states = states + attend(layer.encoder_attn, normal, keys[number], values[number])
        states = states + layer.fc2(layer.activation_fn(layer.fc1(layer.final_layer_norm(states))))
    return decoder.embed_tokens.weight @ decoder.layer_norm(states)[0, -1]


def token_bytes(tokenizer, count):
    """As hex. A vocabulary spells unprintable bytes as the characters from 256 up."""
    printable = [*range(33, 127), *range(161, 173), *range(174, 256)]
    others = [byte for byte in range(256) if byte not in printable]
    byte_of = {chr(byte): byte for byte in printable}
    byte_of |= {chr(256 + number): byte for number, byte in enumerate(others)}
    tokens = tokenizer.convert_ids_to_tokens(list(range(count)))
    return [bytes(byte_of[letter] for letter in token).hex() for token in tokens]


def whisper(folder):
    name, revision = WHISPER
    whole = WhisperForConditionalGeneration.from_pretrained(
        name, revision=revision, attn_implementation="eager"
    )
    encoder, decoder, files = whole.model.encoder, whole.model.decoder, folder / "decoder"
    files.mkdir(exist_ok=True)
    states = torch.zeros(1, whole.config.max_source_positions, whole.config.d_model)
    export(decoder, memory, files / "memory.onnx", {"states": states}, ["keys", "values"])
    tokenizer = AutoTokenizer.from_pretrained(name, revision=revision)
    prompt, end = tokenizer.convert_tokens_to_ids(PROMPT), tokenizer.eos_token_id
    keys, values = memory(decoder, states)
    inputs = {"tokens": torch.tensor([prompt]), "keys": keys, "values": values}
    export(decoder, step, files / "step.onnx", inputs, ["scores"], {"tokens": {1: "length"}})
    suppressed = [token for token in whole.generation_config.suppress_tokens if token < end]
    vocabulary = {"prompt": prompt, "end": end, "suppressed": suppressed}
    vocabulary["bytes"] = token_bytes(tokenizer, end)
    (files / "tokens.json").write_text(json.dumps(vocabulary))
    mel = {"mel": torch.zeros(1, whole.config.num_mel_bins, 2 * states.shape[1])}
    export(encoder, lambda model, x: model(x)[0], folder / "encoder.onnx", mel, ["states"])


def unpadded_logits(model, audio):
    """What the model gives for a clip without its trailing zeros, and blanks after that.

    Shapes are static on a board, and the model was trained on no padding.
    """
    core = model.wav2vec2
    length = ((audio != 0) * torch.arange(1.0, audio.shape[1] + 1)).amax()
    states = audio[:, None]
    for layer in core.feature_extractor.conv_layers:
        states = layer.conv(states)
        length = ((length - layer.conv.kernel_size[0]) / layer.conv.stride[0]).floor() + 1
        heard = (torch.arange(states.shape[2]) < length).float()
        if norm := getattr(layer, "layer_norm", None):  # over time, for each channel
            shares = heard / length.clamp(min=1)
            states = states - (states * shares).sum(2, keepdim=True)
            variance = (states * states * shares).sum(2, keepdim=True)
            states = (
                states * (variance + norm.eps).rsqrt() * norm.weight[:, None] + norm.bias[:, None]
            )
        states = layer.activation(states)
    states = core.feature_projection(states.transpose(1, 2))[0] * heard[:, None]
    states = core.encoder.layer_norm(states + core.encoder.pos_conv_embed(states))
    for layer in core.encoder.layers:
        own = layer.attention
        keys, values = (
            heads(own, own.k_proj, states).transpose(2, 3),
            heads(own, own.v_proj, states),
        )
        states = layer.layer_norm(states + attend(own, states, keys, values, (heard - 1) * 1e4))
        states = layer.final_layer_norm(states + layer.feed_forward(states))
    blank = torch.eye(model.config.vocab_size)[model.config.pad_token_id]
    return model.lm_head(states) * heard[:, None] + blank * (1 - heard[:, None])


def wav2vec2(folder):
    name, revision = WAV2VEC2
    model = Wav2Vec2ForCTC.from_pretrained(name, revision=revision, attn_implementation="eager")
    vocabulary = AutoTokenizer.from_pretrained(name, revision=revision).get_vocab()
    (folder / "vocab.json").write_text(json.dumps(vocabulary, sort_keys=True))
    audio = {"audio": torch.zeros(1, 12 * 16000)}
    export(model, unpadded_logits, folder / "model.onnx", audio, ["logits"])


if __name__ == "__main__":
    destination = Path(sys.argv[2])
    destination.mkdir(parents=True, exist_ok=True)
    with torch.no_grad():
        {"whisper": whisper, "wav2vec2": wav2vec2}[sys.argv[1]](destination)
