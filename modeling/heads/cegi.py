"""CEGI's reader (section 4.2 of its paper): co-matching, phrases by convolution, and a capsule for each option."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from mcreason.modeling.config import ModelConfig
from mcreason.modeling.heads.base import Head, Tap, masked_softmax, mlp
from mcreason.modeling.inputs.batch import Batch
from mcreason.modeling.inputs.features import Segment

P, Q, O, E = Segment.PASSAGE, Segment.QUESTION, Segment.OPTION, Segment.EVIDENCE  # noqa: E741
MATCHED_WITH = {P: (Q, O, E), Q: (P, O, E), O: (P, Q, E)}
WINDOW = 4
UPPER_MARGIN, LOWER_MARGIN, ABSENT_WEIGHT = 0.9, 0.1, 0.5  # Eq. 8's m+, m- and lambda_1


def segment_mask(segments: Tensor) -> Tensor:
    """[S, L] to [S, 3, L]: the tokens of passage, question and option."""
    return torch.stack([segments == segment for segment in MATCHED_WITH], 1)


class Windows(NamedTuple):
    """The tokens of passage, question and option, in windows of four. Each segment starts a new window."""

    tokens: Tensor  # [S, 4W]: each place's token in its sequence
    filled: Tensor  # [S, 4W]: False for the places that a segment's last window has to spare
    counts: Tensor  # [S, 3]: each segment's windows

    @classmethod
    def of(cls, batch: Batch) -> "Windows":
        member = segment_mask(batch.segments)  # [S, 3, L]
        counts = (member.sum(-1) + WINDOW - 1) // WINDOW
        places = WINDOW * (counts.cumsum(1) - counts)[..., None] + member.cumsum(-1) - 1
        size = WINDOW * ((batch.longest_without_evidence + 3 * (WINDOW - 1)) // WINDOW)
        places = torch.where(member.any(1), (places * member).sum(1), size)  # others go to a place that is dropped
        numbers = torch.arange(places.shape[1], device=places.device).expand_as(places)
        tokens = places.new_full((len(places), size + 1), -1).scatter(1, places, numbers)[:, :size]
        return cls(tokens.clamp(min=0), tokens >= 0, counts)


class CoMatching(nn.Module):
    """Eq. 4 to 7, tokens [S, L, H] to [S, 4W, 3H]. A token meets three other segments, which makes the nine pairs."""

    def __init__(self, width: int, limit: float | None) -> None:
        super().__init__()
        self.limit = limit or torch.inf
        self.bilinear = nn.Linear(width, width, bias=False)  # W_g
        self.match = nn.Linear(2 * width, width)  # W_m, b_m
        # Eq. 4 does not scale its logits. A usual start would make them about sqrt(H), and the softmax an argmax.
        nn.init.normal_(self.bilinear.weight, std=1 / width)
        self.partners: Tensor
        partners = [MATCHED_WITH.get(segment, (-1, -1, -1)) for segment in Segment]
        self.register_buffer("partners", torch.tensor(partners), persistent=False)

    def forward(self, tokens: Tensor, segments: Tensor, windows: Windows) -> Tensor:
        tokens = tokens.clamp(-self.limit, self.limit)
        own = tokens.gather(1, windows.tokens[..., None].expand(-1, -1, tokens.shape[2]))  # [S, 4W, H]
        logits = self.bilinear(own) @ tokens.transpose(1, 2)  # [S, 4W, L]
        partners = self.partners[segments.gather(1, windows.tokens)]
        visible = partners[..., None] == segments[:, None, None]  # [S, 4W, 3, L]
        attention = masked_softmax(logits[:, :, None], visible).to(tokens.dtype)  # Eq. 4
        gathered = (attention.flatten(1, 2) @ tokens).unflatten(1, (-1, 3))  # Eq. 5: [S, 4W, 3, H]
        own = own[:, :, None]
        matched = F.relu(self.match(torch.cat([gathered - own, gathered * own], -1))).flatten(2)  # Eq. 6 and 7
        return matched * windows.filled[..., None].to(matched.dtype)


class Phrases(nn.Module):
    """R1 and R2 over windows of four tokens. Both take the matched tokens [S, 4W, D], with zeros in spare places."""

    def __init__(self, width: int) -> None:
        super().__init__()
        # A convolution whose stride is its size is a linear layer on the concatenated window.
        self.pairs = nn.Linear(2 * width, width)
        self.fours = nn.Linear(WINDOW * width, width)

    def r1(self, matched: Tensor, windows: Windows) -> Tensor:
        """Return the larger of each window's two pairs, [S, W, D]."""
        first, second = self.pairs(matched.reshape(len(matched), -1, 2, self.pairs.in_features)).unbind(2)
        return torch.where(windows.filled[:, 2::WINDOW, None], torch.maximum(first, second), first)

    def r2(self, matched: Tensor, slots: Tensor | None = None) -> Tensor:
        """Return a phrase for each window, [S, W, D], or their means under `slot_weights`.

        R2 is linear, so the windows are pooled first, and far fewer vectors go through it.
        """
        joined = matched.reshape(len(matched), -1, self.fours.in_features)
        if slots is None:
            return self.fours(joined)
        return self.fours(slots @ joined) * slots.any(2, keepdim=True)


def slot_weights(windows: Windows, slots: int) -> Tensor:
    """Return [S, 3 * slots, W]: the weights of the means of equal stretches of each segment, zero if it is empty.

    Every option then has the same columns, so a long one has no tail that wins its routing for lack of a rival.
    """
    counts = windows.counts
    steps = torch.arange(slots + 1, device=counts.device) / slots
    bounds = ((counts.cumsum(1) - counts)[..., None] + counts[..., None] * steps)[..., None]  # [S, 3, slots + 1, 1]
    starts = torch.arange(windows.tokens.shape[1] // WINDOW, device=counts.device)
    overlap = (torch.minimum(bounds[:, :, 1:], starts + 1) - torch.maximum(bounds[:, :, :-1], starts)).clamp(min=0)
    return (overlap * slots / counts.clamp(min=1)[..., None, None]).flatten(1, 2)


def squash(vectors: Tensor) -> Tensor:
    length = torch.linalg.vector_norm(vectors, dim=-1, keepdim=True)
    return vectors * length / (1 + length.square())


def route(votes: Tensor, option_mask: Tensor, iterations: int, tap: Tap) -> Tensor:
    """Votes [Q, options, columns, C] to capsules [Q, options, C]. A question's options compete for each column."""
    # With even couplings this makes s_j the mean vote. Their sum would saturate the squash.
    scale = option_mask.sum(1)[:, None, None] / votes.shape[2]
    logits = torch.zeros_like(votes[..., 0]).masked_fill(~option_mask[..., None], -torch.inf)
    for _ in range(iterations):
        couplings = tap(logits.softmax(1))
        capsules = squash(scale * (couplings[..., None] * votes).sum(2))
        logits = logits + (votes * capsules[:, :, None]).sum(-1)
    return capsules


class CEGIHead(Head):
    """What the paper's reader and its ablation have in common."""

    title = "CEGI"
    activation_widths = 40
    separate_question = True

    def __init__(self, width: int, config: ModelConfig) -> None:
        super().__init__(width, config)
        self.matching = CoMatching(width, config.cegi.activation_clamp)
        self.phrases = Phrases(3 * width)

    @classmethod
    def variant(cls, config: ModelConfig) -> type[Head]:
        if cls is not CEGIHead:
            return cls
        return CapsuleHead if config.cegi.capsule else MaxPoolingHead


class CapsuleHead(CEGIHead):
    """The scores are the logarithms of the capsules' lengths, so an option's probability is its share of them."""

    page_view = "routing"

    def __init__(self, width: int, config: ModelConfig) -> None:
        super().__init__(width, config)
        self.config = config.cegi
        self.dropout = nn.Dropout(config.dropout)
        self.vote = nn.Linear(3 * width, config.cegi.capsule_size, bias=False)  # W_ij, shared
        self.couplings, self.lengths = Tap(), Tap()

    def forward(self, tokens: Tensor, batch: Batch) -> Tensor:
        windows = Windows.of(batch)
        matched = self.matching(tokens, batch.segments, windows)
        slots = slot_weights(windows, self.config.slots).to(matched.dtype)
        columns = torch.stack([slots @ self.phrases.r1(matched, windows), self.phrases.r2(matched, slots)], 2)
        votes = self.vote(self.dropout(columns.flatten(1, 2))).float()
        capsules = route(votes[batch.option_rows], batch.option_mask, self.config.routing_iterations, self.couplings)
        lengths = self.lengths(torch.linalg.vector_norm(capsules, dim=-1))
        return (lengths + 1e-12).log().masked_fill(~batch.option_mask, -torch.inf)

    def loss(self, scores: Tensor, batch: Batch) -> Tensor:
        """Eq. 8."""
        lengths = scores.exp()
        right = torch.arange(scores.shape[1], device=scores.device) == batch.labels[:, None]
        too_short, too_long = F.relu(UPPER_MARGIN - lengths), F.relu(lengths - LOWER_MARGIN)
        return torch.where(right, too_short.square(), ABSENT_WEIGHT * too_long.square()).sum(1)

    def chance_loss(self, options: int) -> float:
        wrong = ABSENT_WEIGHT * (options - 1)
        return wrong / (1 + wrong) * (UPPER_MARGIN - LOWER_MARGIN) ** 2


class MaxPoolingHead(CEGIHead):
    """Table 5's "without capsule": each feature's maximum over an option's phrases, and then an MLP."""

    def __init__(self, width: int, config: ModelConfig) -> None:
        super().__init__(width, config)
        self.score = mlp(3 * width, width, config.dropout)

    def forward(self, tokens: Tensor, batch: Batch) -> Tensor:
        windows = Windows.of(batch)
        matched = self.matching(tokens, batch.segments, windows)
        phrases = torch.stack([self.phrases.r1(matched, windows), self.phrases.r2(matched)], 2)  # [S, W, 2, D]
        unused = torch.arange(phrases.shape[1], device=tokens.device) >= windows.counts.sum(1, True).clamp(min=1)
        strongest = phrases.masked_fill(unused[..., None, None], -torch.inf).amax((1, 2))
        return batch.by_question(self.score(strongest)[:, 0])
