"""Runs clients over the bytes of a captured call, to see what each would have shown."""
