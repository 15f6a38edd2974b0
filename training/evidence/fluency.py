"""Table 2's perplexity: that of the generated evidence, under a language model that was not tuned to write it."""

from collections.abc import Sequence

import torch

from mcreason.common.errors import UserError
from mcreason.common.process_group import Group, chunks
from mcreason.modeling.backbones.pretrained import fetch_weights
from mcreason.modeling.evidence.generation.generator import Generator, check_backbone
from mcreason.modeling.evidence.generation.sequences import Encoded, lay_out
from mcreason.modeling.evidence.generator_config import GeneratorConfig


class Judge:
    def __init__(self, backbone: str, max_length: int) -> None:
        """Checks the model, and loads no weights. `max_length` is the generator's, whose tokens may be longer."""
        self.config = GeneratorConfig(backbone, dropout=0, max_length=2 * max_length, max_prompt_length=2)
        if check_backbone(self.config).model_type == "bert":
            raise UserError(f"evidence.textual.judge must be a causal language model, and {backbone} is a BERT")
        fetch_weights(backbone)

    @torch.no_grad()
    def perplexity(self, texts: Sequence[str], group: Group) -> float:
        """Per token, of each text alone: after the start token, with no prompt and no end token."""
        from mcreason.training.metrics import Perplexity

        model = Generator.from_backbone(self.config).to(group.device).eval()
        vocabulary = model.vocabulary
        targets = [ids[: self.config.max_length] for ids in map(vocabulary.encode, texts) if ids]

        def score(indices: list[int]) -> list[tuple[float, int]]:
            batch = lay_out([Encoded([vocabulary.start], targets[index]) for index in indices], None)
            nll, counts = model.target_nll(batch.to(model.device))
            return list(zip(nll.tolist(), counts.tolist(), strict=True))

        nll, counts = zip(*group.map(list(chunks(range(len(targets)), 16)), score, "Judging"), strict=True)
        return Perplexity().compute(nll=nll, tokens=counts)["perplexity"]
