"""From a source to a clean, split table of photos. Nothing here imports torch."""
