"""A board: commands, background processes and files, whichever way it is reached."""
