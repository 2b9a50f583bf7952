"""The plots, as plotly's plain dicts, so that only the last step needs plotly."""
