"""Tables as text, HTML, LaTeX and CSV. Nothing here knows a model."""
