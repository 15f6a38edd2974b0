"""How a model answered, as one HTML page. See docs/explaining.md."""

from mcreason.inference.explain.page import Page
from mcreason.inference.explain.selection import explain, explain_file

__all__ = ["Page", "explain", "explain_file"]
