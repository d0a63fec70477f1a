"""`python -m worldgen` runs the worldgen program."""

from _worldgen_program import main

main()
