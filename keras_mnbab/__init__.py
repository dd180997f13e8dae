"""A complete neural-network verifier for Keras and TensorFlow."""
