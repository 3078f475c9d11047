"""A recogniser behind OpenAI's transcription API."""
