"""One module a capture format, each turning the bytes of a file into traces."""
