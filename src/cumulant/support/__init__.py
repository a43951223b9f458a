"""What every other folder leans on: errors, threads, memory and progress."""

__version__ = "0.1.0"
