"""Pre-trains small base models from scratch. The shipped ones are in `models/`."""
