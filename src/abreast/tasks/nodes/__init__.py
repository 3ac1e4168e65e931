"""Node classification on one large graph."""
