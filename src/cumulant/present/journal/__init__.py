"""Models as a journal prints them: in a table, or in a forest plot."""
