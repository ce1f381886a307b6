"""Getting images in."""
