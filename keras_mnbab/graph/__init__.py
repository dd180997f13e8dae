"""What the network is: a small immutable operator set, and the readers that lower models to it."""
