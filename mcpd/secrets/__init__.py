"""This folder stores secrets, fetches them, and gives each to one unit."""
