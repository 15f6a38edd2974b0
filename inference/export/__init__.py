"""`mcreason export`: a model that runs without mcreason."""
