"""mcreason: models for multiple-choice logic and common sense. Only the names in `__all__` are public Python."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from mcreason._interface import Model, Prediction, Run, load, read, train
    from mcreason.common.errors import UserError
    from mcreason.common.question import Question
    from mcreason.inference.citations import Citation
    from mcreason.modeling.heads.base import Head

__version__ = "0.2.0"
__all__ = [
    "Citation",
    "Head",
    "Model",
    "Prediction",
    "Question",
    "Run",
    "UserError",
    "__version__",
    "load",
    "read",
    "train",
]

_HOMES = {
    "Head": "mcreason.modeling.heads.base",
    "Question": "mcreason.common.question",
    "UserError": "mcreason.common.errors",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name not in __all__:
            raise AttributeError(f"module 'mcreason' has no attribute {name!r}")
        if name in ("load", "train", "Head"):  # torch comes next, and reads the setting as it loads
            import_module("mcreason.common.threads").set_spin_count(only_if_busy=True)
        return getattr(import_module(_HOMES.get(name, "mcreason._interface")), name)

    def __dir__() -> list[str]:
        return __all__
