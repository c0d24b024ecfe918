"""Models: fitting one from a study, its file format, and its predictions."""
