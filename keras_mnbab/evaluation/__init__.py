"""Whole data sets: what is verified next, where it runs, and how it is saved."""
