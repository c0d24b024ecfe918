"""Results as formatted tables (text, Markdown, LaTeX, HTML) and as records (JSON, CSV)."""
