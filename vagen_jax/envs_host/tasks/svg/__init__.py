"""Draw a picture in SVG, see the result, and improve it."""
