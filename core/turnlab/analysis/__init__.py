"""Statistics, tables and figures. A report is a pure function of a study's stored results."""
