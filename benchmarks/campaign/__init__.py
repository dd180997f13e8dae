"""A hunt for wrong verdicts, on questions whose answers are known and whose thresholds lie next to them."""
