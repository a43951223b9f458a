"""What follows from a fitted model. Each function takes a `Fitted`."""
