"""What turnlab remembers of its earlier releases: their format, and the corrections since."""
