"""An export's README.md: how to run it, with the licence, scores and data terms from the model's own card."""

from pathlib import Path

import yaml

from mcreason import __version__
from mcreason.inference.lineage import CARD, lineage, read_card
from mcreason.inference.models import FoundModel

_USAGE = """\
# A multiple-choice model

It was exported by mcreason {version}, which it does not need. Its logits are already divided by its temperature.

```sh
pip install {packages}
echo '{{"context": "It rains.", "question": "The street is", "options": ["wet", "dry"]}}' | python predict.py
```

Each option is a pair of texts for the tokenizer: the passage, and then the question, a space and the option. With no
passage, the pair is the question and the option. `predict.py` shows how, and cuts a long passage, but never an option.

{interface}
"""
_FORMATS = {
    "transformers": {
        "packages": "transformers torch",
        "interface": "`AutoModelForMultipleChoice` and `AutoTokenizer` open this folder.",
    },
    "onnx": {
        "packages": "onnxruntime tokenizers",
        "interface": "`model.onnx` takes int64 arrays of [questions, options, tokens], and gives `logits` and "
        "`probabilities`.",
    },
}


def write_card(folder: Path, model: FoundModel, form: str) -> None:
    front = {"library_name": form, "pipeline_tag": "multiple-choice", **lineage(model.location)}
    _, heading, rest = read_card(model.location).partition("\n## Scores") if model.kind == "saved" else ("", "", "")
    usage = _USAGE.format(version=__version__, **_FORMATS[form])
    (folder / CARD).write_text(f"---\n{yaml.safe_dump(front)}---\n\n{usage}{heading}{rest}", encoding="utf-8")
