"""Block Annotation's inpainting: labels for the pixels between those that people labelled."""
