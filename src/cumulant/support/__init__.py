"""What every other folder leans on: errors, threads, memory and progress."""
