"""Scoring interpolators against frames that were dropped from real clips."""
