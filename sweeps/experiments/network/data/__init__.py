"""Read the user's tables and images, and present them as problems."""
