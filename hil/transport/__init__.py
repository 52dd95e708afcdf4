"""Bytes to and from a board, over SSH or a serial console."""
