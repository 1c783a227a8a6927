"""`python -m gateway`."""

from gateway.cli import main

main(prog_name="a2a-gateway")
