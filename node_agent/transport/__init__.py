"""How agents reach each other: topics, frames, orders and the connection to a broker."""
