"""The plots. Each is laid out once, and then written as SVG and as PDF."""
