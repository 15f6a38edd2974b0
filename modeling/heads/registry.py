"""From `model.head` to a class. torch loads only when a class is asked for."""

import os
import sys
from importlib import import_module
from typing import TYPE_CHECKING

from mcreason.common.errors import UserError
from mcreason.modeling.config import HEADS, ModelConfig

if TYPE_CHECKING:
    from mcreason.modeling.heads.base import Head


def head_class(config: ModelConfig) -> type["Head"]:
    """This imports an outside head, and so runs its code: `config.head` must be the user's own word."""
    return import_head(HEADS.get(config.head, config.head)).variant(config)


def import_head(path: str) -> type["Head"]:
    from mcreason.modeling.heads.base import Head

    module, _, name = path.partition(":")
    # Workers start as `python -m`, which looks in the current folder. The `mcreason` script would not.
    if path not in HEADS.values() and os.getcwd() not in sys.path:
        sys.path.append(os.getcwd())
    try:
        found = getattr(import_module(module), name)
    except (ImportError, AttributeError, ValueError) as error:
        raise UserError(
            f"cannot import the head {path}: {error}. Install its package, or start in its folder."
        ) from error
    if not (isinstance(found, type) and issubclass(found, Head)):
        raise UserError(f"the head {path} is not a subclass of mcreason.Head")
    return found
