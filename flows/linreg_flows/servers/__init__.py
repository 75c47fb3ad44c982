"""The servers that a workspace runs for itself, on loopback."""
