"""The tiled numpy core of the convolutions and matrix products. It knows no versions, files or rules."""
