"""Run trained networks fast: back ends, and one pass over a whole recording."""
