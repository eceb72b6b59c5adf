"""Hands batches to NumPy, tf.data and PyTorch, and fits them into Keras, Lightning and Accelerate."""
