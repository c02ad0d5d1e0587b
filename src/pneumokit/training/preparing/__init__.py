"""From cases to a run's cached and split films."""
