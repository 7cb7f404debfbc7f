"""One function a check: it makes its calls through a Session, and gives a Verdict."""
