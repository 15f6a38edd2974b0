"""`mcreason plan` and `train --dry-run`: the memory, disk space and time that a run will take."""
