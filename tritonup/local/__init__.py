"""Triton as a process on this computer."""
