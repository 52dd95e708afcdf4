"""Simulated boards and agents: in this process, on one thread, on a virtual clock. No API is known here."""
