"""A reader as an ONNX graph, traced through the backbone's stock forward pass."""

import logging
import warnings
from pathlib import Path

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from mcreason.common.errors import UserError
from mcreason.inference.stock_head import Scorer
from mcreason.modeling.backbones.backbone import Backbone
from mcreason.modeling.heads.entailment import ACTIVATIONS
from mcreason.modeling.reader import Reader


class _MultipleChoice(nn.Module):
    """Inputs of [questions, options, tokens] to logits and probabilities of [questions, options]."""

    def __init__(self, reader: Reader, scorer: Scorer) -> None:
        super().__init__()
        self.family = reader.backbone.family
        stock = Backbone(reader.backbone.architecture, reader.backbone.tokenizer)  # the reader's may be a skeleton
        self.backbone = stock.build(None).model
        self.backbone.load_state_dict(reader.encoder.model.state_dict(), assign=True)
        self.weight, self.bias, self.output = map(nn.Parameter, (scorer.weight, scorer.bias, scorer.output))
        self.activation = ACTIVATIONS[scorer.activation]()

    def forward(
        self, input_ids: Tensor, attention_mask: Tensor, token_type_ids: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        inputs = {"input_ids": input_ids.flatten(0, 1)}
        if token_type_ids is not None:
            inputs["token_type_ids"] = token_type_ids.flatten(0, 1)
        first = self.family.run(self.backbone, inputs, attention_mask.flatten(0, 1))[:, 0]
        logits = F.linear(self.activation(F.linear(first, self.weight, self.bias)), self.output)
        logits = logits.view(input_ids.shape[:2])
        return logits, logits.softmax(1)


def write_onnx(folder: Path, reader: Reader, scorer: Scorer, input_names: list[str]) -> None:
    """Weights of over 2 GB, the limit of an ONNX file, go into `model.onnx.data` beside it."""
    example = {name: torch.ones(2, 3, 11, dtype=torch.long) for name in input_names}
    axes = dict(enumerate(("questions", "options", "tokens")))
    for name in "torch.onnx", "onnxscript", "onnx_ir":  # they tell of optional packages and of each optimisation
        logging.getLogger(name).setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"):
            program = torch.onnx.export(
                _MultipleChoice(reader, scorer).eval(),
                kwargs=example,
                output_names=["logits", "probabilities"],
                dynamic_shapes=dict.fromkeys(input_names, axes),
                verbose=False,
            )
    except torch.onnx.OnnxExporterError as error:
        kind, cause = reader.backbone.architecture.model_type, str(error.__cause__ or error).splitlines()[0]
        raise UserError(f"torch cannot write a {kind} backbone as ONNX ({cause})") from error
    assert program
    for node in program.model.graph.all_nodes():
        node.metadata_props.clear()  # stack traces, with this machine's paths
    program.save(folder / "model.onnx")
