"""The networks, as plain torch modules, and the encoding that is exported in front of them."""
