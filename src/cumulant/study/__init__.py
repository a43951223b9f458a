"""Effects that people can read, and scores on new rows."""
