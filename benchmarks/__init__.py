"""Measures the verifier on the MN-BaB paper's networks and on VNN-COMP 2021. The data is not in this repository."""
