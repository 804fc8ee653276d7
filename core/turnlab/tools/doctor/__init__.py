"""`turnlab doctor`: tries this machine with random models, and needs no network, TextWorld or browser."""
