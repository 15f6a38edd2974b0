"""How a model answered, as one HTML page. See docs/explaining.md."""

from mcreason.inference.explain.page import Page
from mcreason.inference.explain.selection import LIMIT, explain

__all__ = ["LIMIT", "Page", "explain"]
