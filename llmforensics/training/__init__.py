"""Drills, and the exercises of the course."""
