"""Token sequences merged where they start alike, so that a causal model computes each shared prefix once."""

from dataclasses import dataclass, field
from typing import NamedTuple


class Request(NamedTuple):
    """A prompt and its continuation, whose log-likelihood is wanted."""

    tokens: tuple[int, ...]
    prompt_length: int
    """At least 1, and less than the number of tokens."""


class Target(NamedTuple):
    request: int
    node: int
    """The one whose logits predict `token`."""
    token: int


@dataclass
class PrefixTree:
    """Nodes in depth-first order: node j is an ancestor of node i, or is i, exactly if `j <= i < ends[j]`."""

    tokens: list[int] = field(default_factory=list)
    positions: list[int] = field(default_factory=list)
    targets: list[Target] = field(default_factory=list)
    _ends: dict[int, int] = field(default_factory=dict)
    _path: list[int] = field(default_factory=list)
    """The nodes of the latest request, from the root."""

    def __len__(self) -> int:
        return len(self.tokens)

    @property
    def ends(self) -> list[int]:
        return [self._ends.get(node, len(self)) for node in range(len(self))]

    def shared_length(self, request: Request) -> int:
        """How many of the request's inputs the latest request also starts with. The last token is no input."""
        pairs = enumerate(zip(self._path, request.tokens[:-1], strict=False))
        limit = min(len(self._path), len(request.tokens) - 1)
        return next((depth for depth, (node, token) in pairs if self.tokens[node] != token), limit)

    def add(self, index: int, request: Request) -> None:
        shared = self.shared_length(request)
        if new := request.tokens[shared:-1]:
            self._ends.update(dict.fromkeys(self._path[shared:], len(self)))
            self._path[shared:] = range(len(self), len(self) + len(new))
            self.positions += range(shared, shared + len(new))
            self.tokens += new
        places = range(request.prompt_length, len(request.tokens))
        self.targets += [Target(index, self._path[place - 1], request.tokens[place]) for place in places]


def build_trees(requests: dict[int, Request], max_nodes: int, break_even: int) -> list[PrefixTree]:
    """Each request, by its index, in one tree. Only a tree of one request may have more than `max_nodes`.

    Attention is computed between all of a tree's nodes, so a request joins a tree only if that costs less than
    computing its prefix again. `break_even` is the length at which attention costs as much as the rest of a layer.
    """

    def cost(nodes: int) -> float:
        return nodes * (1 + nodes / break_even)

    trees: list[PrefixTree] = []
    for index, request in sorted(requests.items(), key=lambda item: item[1].tokens):
        length = len(request.tokens) - 1
        joins = False
        if trees:
            before = len(trees[-1])
            after = before + length - trees[-1].shared_length(request)
            joins = after <= max(max_nodes, before) and cost(after) - cost(before) < cost(length)
        if not joins:
            trees.append(PrefixTree())
        trees[-1].add(index, request)
    return trees
