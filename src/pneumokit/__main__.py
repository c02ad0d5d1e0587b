"""`python -m pneumokit`."""

from pneumokit.cli.app import main

main()
