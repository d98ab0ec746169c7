"""Reading in OHIF: the viewer's files, our extension, and the routes that its panel calls."""

from meaformer.server.viewer.routes import add_viewer

__all__ = ["add_viewer"]
