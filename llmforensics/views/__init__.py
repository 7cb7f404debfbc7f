"""A diagnosis for people: terminal text, HTML and plots."""
