"""`python -m mcreason`, which is what launchers start."""

from mcreason.launch.cli import main

if __name__ == "__main__":
    main()
