"""Runs every sample from a fresh state, and writes the outputs in the runner's format."""

from __future__ import annotations

import json

from feeding import OUT, open_model, samples, tell


def main() -> None:
    model, forms, count = open_model(), {}, 0
    for count, row in enumerate(samples(model.manifest), 1):
        if model.manifest["stateful"] and count > 1:
            model.close()
            model = open_model()
        for number, (name, value) in enumerate(model.run(row).items()):
            forms[name] = value.shape, value.dtype.name
            with (OUT / f"{number}.bin").open("ab") as file:
                file.write(value.tobytes())
        tell("progress", done=count)
    model.close()
    (OUT / "index.json").write_text(json.dumps({"rows": count, "tensors": forms}))


if __name__ == "__main__":
    main()
