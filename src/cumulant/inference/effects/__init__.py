"""Effects and scores on the scale of the response."""
