"""Servers that are reached by a URL. Nothing here is imported until such a unit is used."""
