"""A fast forward pass for the stock DeBERTa, RoBERTa and BERT modules. It holds no weights of its own.

Shapes: S sequences padded to L, T real tokens in all, H hidden width, A heads of width D.
"""

from mcreason.modeling.packed.encoder import encode
from mcreason.modeling.packed.support import unsupported

__all__ = ["encode", "unsupported"]
