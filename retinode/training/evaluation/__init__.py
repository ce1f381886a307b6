"""Measuring a bundle on held-out patients. Needs no TensorFlow."""
