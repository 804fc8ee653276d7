"""Turns a study's results into tables, figures and a page. A report is a pure function of its results.json."""
