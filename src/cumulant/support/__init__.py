"""What every other folder leans on: errors, threads, memory and progress."""

RELEASE = "0.1.0"
