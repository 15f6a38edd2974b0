"""mcreason: models for multiple-choice logic and common sense. Only the names in `__all__` are public Python."""

__version__ = "0.1.0"
__all__ = ["__version__"]
