"""The file policy: from a unit to exactly what its sandbox may see."""
