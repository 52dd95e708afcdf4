"""Boards for the tests: this machine's own shell, behind an SSH server or a console on loopback."""
