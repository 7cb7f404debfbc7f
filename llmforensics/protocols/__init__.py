"""One adapter an API, each turning events into the same neutral Answer."""
