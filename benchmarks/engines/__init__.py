"""Fusewire and its peers behind one interface. Each module is imported only by the process that runs it."""
