"""Scoring families, and searching for a graph."""
