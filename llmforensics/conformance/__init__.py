"""What an OpenAI-compatible endpoint can be relied on for. Each outcome comes with the calls that prove it."""
