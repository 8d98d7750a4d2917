"""Runs graphs that are more than one program: those with control flow, host steps or sizes that depend on data."""
