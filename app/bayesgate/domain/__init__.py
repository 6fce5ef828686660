"""Records and validation shared by all layers, with no database, HTTP or model code."""
