"""A study's figures, drawn with Matplotlib."""
