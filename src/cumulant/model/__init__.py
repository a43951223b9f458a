"""From a user's data and options to the engine's rows, and from new data to rows to predict."""
