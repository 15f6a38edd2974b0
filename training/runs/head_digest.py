"""Knowing an outside head by its code, so that a search or a study notices when that changes."""

import ast
import hashlib
import sys
from contextlib import suppress
from importlib.util import resolve_name
from pathlib import Path
from types import ModuleType

from mcreason.common.errors import UserError
from mcreason.modeling.heads.registry import HEADS, import_head

HEAD_CODE = "head_code"
"""Its key among a run's digests. It is no setting's, since a run by itself may resume with a head that was mended."""


def head_digest(head: str) -> str | None:
    """Return a digest of the head's module, and of the user's modules that it imports. None for a built-in head."""
    if head in HEADS:
        return None
    try:
        import_head(head)
    except SyntaxError as error:
        raise UserError(f"cannot import the head {head}: {error}") from error
    name = head.partition(":")[0]
    found, waiting = {}, [sys.modules[name]]
    while waiting:
        module = waiting.pop()
        if module.__name__ not in found and _is_users(module, name.partition(".")[0]):
            found[module.__name__], imported = _parse(module)
            waiting += [sys.modules[each] for each in imported if each in sys.modules]
    return hashlib.sha256(repr(sorted(found.items())).encode()).hexdigest()


def _is_users(module: ModuleType, package: str) -> bool:
    """Whether the module is in the head's package, or else is neither mcreason's nor an installed library's."""
    top, file = module.__name__.partition(".")[0], getattr(module, "__file__", None) or ""
    installed = {"site-packages", "dist-packages"} & set(Path(file).parts) or top in sys.stdlib_module_names
    return file.endswith(".py") and (top == package or not (installed or top == "mcreason"))


def _parse(module: ModuleType) -> tuple[str, list[str]]:
    """Return (the code on disk now, without comments or layout; the names of the modules that it may import)."""
    try:
        tree = ast.parse(Path(str(module.__file__)).read_bytes())
    except (OSError, SyntaxError, ValueError):  # it is being edited
        return "", []
    names = []
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            names += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            with suppress(ImportError):
                base = resolve_name("." * node.level + (node.module or ""), module.__package__)
                names += [base, *(f"{base}.{alias.name}" for alias in node.names)]
    return ast.unparse(tree), names
