"""A callback that resumes a tf.data dataset together with a Keras model."""

from cropfeed.loader.front_ends.keras_callback import Resume

__all__ = ["Resume"]
