"""The benchmark tasks: ALFWorld, ScienceWorld, WebShop and SVG."""
