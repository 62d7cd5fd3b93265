"""The source of mudel.html: `export` measures a trained model, and `build` writes the page."""
