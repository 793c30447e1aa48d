"""Comparing estimates with catalogue dates: reading a catalogue, joining it, and ranking rows."""
