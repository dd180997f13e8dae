"""What can be proved on one box."""
