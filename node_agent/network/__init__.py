"""What a node may know of the network: its links, and what came in on them."""
