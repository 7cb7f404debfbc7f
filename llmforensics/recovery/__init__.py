"""What can be recovered from a failed call. Nothing here passes for a whole answer."""
