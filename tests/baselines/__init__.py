"""The training loops that milbench is timed against. They share no code with it."""
