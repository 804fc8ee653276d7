"""What every running stage shares: its processes, its event loop and its stopwatch."""
