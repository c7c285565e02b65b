"""Which samples a rank loads, in which order, and how far it has got."""
