"""The MacTel grade and its continuous scale: training, and evaluation, which needs no TensorFlow."""
