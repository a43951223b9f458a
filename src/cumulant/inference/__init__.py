"""What follows from an estimate: covariance, tests, intervals, predictions and diagnostics."""
