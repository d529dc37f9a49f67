"""How much GPU memory models need, and how they share a card. It reads metadata, offline."""
