"""`mcreason serve`: a model behind HTTP."""
