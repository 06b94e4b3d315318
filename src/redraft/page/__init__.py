"""A comparison as one HTML file, which loads nothing and holds no script."""
